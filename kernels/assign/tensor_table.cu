// Writes every fp16 score of some rows, for neighbors.cu.
// tensor_tile.cuh says what a block, a warp and a thread own; blockIdx.y is a range of centres.
#include "assign/tensor_tile.cuh"

// `table` has `count` lines of `padded_k` scores. A range has `range_k` centres, in whole tiles.
extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
    tensor_table(const half_t* __restrict__ rows, const float* __restrict__ row_biases,
                 index_t count, int width, const half_t* __restrict__ centers,
                 const float* __restrict__ center_biases, int padded_k, int range_k,
                 float* __restrict__ table) {
    __shared__ index_t numbers[TILE_ROWS];
    __shared__ float biases[TILE_ROWS];
    numbers[threadIdx.x] = lesser(global_thread(), count - 1);
    biases[threadIdx.x] = row_biases[numbers[threadIdx.x]];
    __syncthreads();

    const index_t first = static_cast<index_t>(blockIdx.y) * range_k;
    const int own_k = lesser(range_k, padded_k - static_cast<int>(first));
    const index_t first_row = static_cast<index_t>(blockIdx.x) * TILE_ROWS;
    const int present = lesser(count - first_row, index_t(TILE_ROWS));
    float* corner = table + first_row * padded_k + first + thread_bucket();
    walk_tiles<false>(rows, numbers, biases, centers + first * width, center_biases + first,
                      nullptr, own_k, width, [&](int tile, int r, auto score) {
                          if (thread_line(r) >= present) return;
                          // 32 bits save registers, and are enough since plan.py bounds the table.
                          float* line = corner + (thread_line(r) * padded_k + tile * TILE_CENTERS);
#pragma unroll
                          for (int slot = 0; slot < SLOTS; ++slot)
                              line[slot * BUCKETS] = score(slot);
                      });
}
