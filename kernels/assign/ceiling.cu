// Multiplies one step of zeros over and over, with no copies and no argmin. Its rate is the most
// that a filter built on the same instructions could reach.
#include "assign/tensor_tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
    ceiling(int steps, float* __restrict__ totals) {
    half_t* rows = reinterpret_cast<half_t*>(dynamic_shared_memory());
    const half_t* centers = rows + TILE_ROWS * DEPTH;
    for (int i = threadIdx.x; i < (TILE_ROWS + TILE_CENTERS) * DEPTH; i += THREADS) rows[i] = 0;
    float total = 0.0f;
#if WGMMA
    fence_proxy();
    __syncthreads();
    sum_t sums[64] = {};
    pin(sums);
    for (int step = 0; step < 2 * steps; ++step) {
        start_step(sums, rows, centers, step % 2);
        wait_for_products<1>();
    }
    wait_for_products<0>();
    pin(sums);
#pragma unroll
    for (sum_t sum : sums) total += sum;
#else
    __syncthreads();
    sum_t sums[4][8][4] = {};
    const int warp = threadIdx.x / WARP;
    for (int step = 0; step < steps; ++step)
        multiply_step(sums, rows, centers, warp / 2 * 64, warp % 2 * 64);
#pragma unroll
    for (int i = 0; i < 128; ++i) total += sums[i / 32][i / 4 % 8][i % 4];
#endif
    totals[global_thread()] = total;  // so that the products cannot be left out
}
