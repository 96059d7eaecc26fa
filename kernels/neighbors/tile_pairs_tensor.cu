// Lists the pairs within reach in each of many tiles, filtering them on tensor cores.
// A block owns a tile; tensor_tile.cuh says what a warp and a thread own.
#include "assign/tensor_tile.cuh"
#include "neighbors/tile_pairs.cuh"

static_assert(2 * SLOTS == 32, "two of a thread's rows share a word, with a bit for each score");

// The packed centres end with TILE_CENTERS of padding. Scores are in `unit`.
extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
    tile_pairs_tensor(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
                      const double* __restrict__ centers, int k, const index_t* __restrict__ listed,
                      const index_t* __restrict__ bounds, const half_t* __restrict__ packed_rows,
                      const float* __restrict__ row_biases,
                      const half_t* __restrict__ packed_centers,
                      const float* __restrict__ center_biases, int width, double unit, double reach,
                      index_t most, index_t* found, index_t* __restrict__ pairs) {
    __shared__ index_t numbers[TILE_ROWS];
    __shared__ float biases[TILE_ROWS];
    const PairTile own(bounds);
    numbers[threadIdx.x] = own.row_on(threadIdx.x, listed);
    biases[threadIdx.x] = row_biases[numbers[threadIdx.x]];
    __syncthreads();

    PairList list = {rows, affine, centers, d, k, reach, most, found, pairs};
    const float limit = static_cast<float>(reach / unit * (1 + 0x1p-20));
    const int first = own.first_center / 4 * 4;  // biases are copied 16 bytes at a time
    unsigned marks[THREAD_ROWS / 2] = {};
    auto recheck = [&](int tile) {
#pragma unroll
        for (int word = 0; word < THREAD_ROWS / 2; ++word) {
            for (; marks[word]; marks[word] &= marks[word] - 1) {
                const int bit = __ffs(marks[word]) - 1;
                const int line = thread_line(2 * word + bit / SLOTS);
                const int center =
                    first + tile * TILE_CENTERS + bit % SLOTS * BUCKETS + thread_bucket();
                if (own.has(line, center)) list.offer(numbers[line], center);
            }
        }
    };
    walk_tiles<false>(packed_rows, numbers, biases,
                      packed_centers + static_cast<index_t>(first) * width, center_biases + first,
                      nullptr, own.center_stop - first, width, [&](int tile, int r, auto score) {
#pragma unroll
                          for (int slot = 0; slot < SLOTS; ++slot)
                              if (!(score(slot) > limit))
                                  marks[r / 2] |= 1u << (r % 2 * SLOTS + slot);
                          // By the last row, the scores no longer need their registers.
                          if (r == THREAD_ROWS - 1) recheck(tile);
                      });
}
