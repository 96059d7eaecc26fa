// Lists the pairs within reach in each of many tiles, filtering them by direct differences.
// A block owns a tile; direct_tile.cuh says what a thread owns.
#include "assign/direct_tile.cuh"
#include "neighbors/tile_pairs.cuh"

static_assert(THREAD_ROWS * SLOTS == 32, "a thread's distances have a bit each in one word");

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    tile_pairs_direct(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
                      const double* __restrict__ centers, int k, const index_t* __restrict__ listed,
                      const index_t* __restrict__ bounds, double reach, index_t most,
                      index_t* found, index_t* __restrict__ pairs) {
    __shared__ index_t numbers[TILE_ROWS];
    __shared__ DirectTiles tiles;
    const PairTile own(bounds);
    if (threadIdx.x < TILE_ROWS) numbers[threadIdx.x] = own.row_on(threadIdx.x, listed);

    PairList list = {rows, affine, centers, d, k, reach, most, found, pairs};
    const real_t limit = direct_threshold(static_cast<real_t>(reach), d);
    for (int first = own.first_center; first < own.center_stop; first += TILE_CENTERS) {
        real_t distances[THREAD_ROWS][SLOTS];
        measure_tile(distances, tiles, rows, affine, numbers, d,
                     StoredCenters{centers + static_cast<index_t>(first) * d, k - first, d});
        unsigned marks = 0;
#pragma unroll
        for (int bit = 0; bit < THREAD_ROWS * SLOTS; ++bit)
            marks |= distances[bit / SLOTS][bit % SLOTS] > limit ? 0 : 1u << bit;
        for (; marks; marks &= marks - 1) {
            const int bit = __ffs(marks) - 1;
            const int line = first_thread_row() + bit / SLOTS;
            const int center = first + bit % SLOTS * BUCKETS + thread_bucket();
            if (own.has(line, center)) list.offer(numbers[line], center);
        }
    }
}
