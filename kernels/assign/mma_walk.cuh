// Walks over tiles of centres with mma, on any card from sm_75.
//
// A warp owns 64 rows by 64 centres of a tile. A thread owns 8 of those rows and, of each, the 16
// centres of one bucket.
#ifndef GPUKM_MMA_WALK_CUH
#define GPUKM_MMA_WALK_CUH

#include "assign/tile_pipeline.cuh"

// Adds one step's products to a warp's 64 x 64 scores.
__device__ __forceinline__ void multiply_step(sum_t (&scores)[4][8][4], const half_t* row_tile,
                                              const half_t* center_tile, int first_row,
                                              int first_line) {
    const unsigned lane = threadIdx.x % WARP;
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
        const half_t* own_row = row_tile + swizzled(first_row + lane % 16, chunk + lane / 16);
        const half_t* own_center =
            center_tile + swizzled(first_line + lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2);
        unsigned a[4][4];
#pragma unroll
        for (int down = 0; down < 4; ++down) ldmatrix(a[down], own_row + 16 * down * DEPTH);
#pragma unroll
        for (int across = 0; across < 8; across += 2) {
            unsigned b[4];
            ldmatrix(b, own_center + 8 * across * DEPTH);
#pragma unroll
            for (int down = 0; down < 4; ++down) {
                mma(scores[down][across], a[down], b[0], b[1]);
                mma(scores[down][across + 1], a[down], b[2], b[3]);
            }
        }
    }
}

__device__ __forceinline__ int thread_line(int r) {
    return threadIdx.x / (2 * WARP) * 64 + 8 * r + threadIdx.x % WARP / 4;
}

__device__ __forceinline__ int thread_bucket(int r = 0) {
    return threadIdx.x / WARP % 2 * 4 + threadIdx.x % 4;
}

// tensor_tile.cuh describes this.
template <bool HAS_FACTORS, typename Consumer>
__device__ __forceinline__ void walk_tiles(const half_t* rows, const index_t* row_numbers,
                                           const float* row_biases, const half_t* centers,
                                           const float* center_biases, const float* center_factors,
                                           int center_count, int width, Consumer consume) {
    const int warp = threadIdx.x / WARP;
    const int tiles = (center_count + TILE_CENTERS - 1) / TILE_CENTERS;
    TilePipeline pipeline(rows, row_numbers, centers, center_biases, center_factors, width, tiles);
#pragma unroll 1
    for (int ahead = 0; ahead < STAGES - 1; ++ahead) pipeline.copy_next();

    int stage = 0;
    for (int tile = 0; tile < tiles; ++tile) {
        sum_t sums[4][8][4];  // [r / 2][slot / 2][r % 2 * 2 + slot % 2]
        for (int step = 0; step * DEPTH < width; ++step) {
            wait_for_copies<STAGES - 2>();
            __syncthreads();  // this stage has landed for all, and the previous one is free
            pipeline.copy_next();
            if (step == 0) {
                const float* biases = pipeline.bias_tile(stage) + thread_bucket();
#pragma unroll
                for (int r = 0; r < THREAD_ROWS; ++r) {
                    const float row_bias = row_biases[thread_line(r)];
#pragma unroll
                    for (int slot = 0; slot < SLOTS; ++slot) {
                        sums[r / 2][slot / 2][r % 2 * 2 + slot % 2] =
                            first_sum<HAS_FACTORS>(row_bias, biases + slot * BUCKETS);
                    }
                }
            }
            multiply_step(sums, pipeline.row_tile(step, stage), pipeline.center_tile(stage),
                          warp / 2 * 64, warp % 2 * 64);
            stage = next_stage(stage);
        }
        // The last step's stage is not refilled before the next barrier.
        const float* biases =
            pipeline.bias_tile((stage == 0 ? STAGES : stage) - 1) + thread_bucket();
#pragma unroll
        for (int r = 0; r < THREAD_ROWS; ++r) {
            consume(tile, r, [&](int slot) {
                return score_of(sums[r / 2][slot / 2][r % 2 * 2 + slot % 2],
                                row_biases + thread_line(r), biases + slot * BUCKETS);
            });
        }
    }
}

#endif
