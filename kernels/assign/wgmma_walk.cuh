// Walks over tiles of centres with wgmma, on sm_90a.
//
// A warpgroup owns 128 rows by all 128 centres of a tile, as two halves of 64 rows. A thread owns
// two rows of each half and, of each, the 16 centres of two buckets.
//
// The halves take turns, so one's scores are consumed while the other's products run. Every wait is
// for work that this warp has already issued, or a barrier that all threads reach, so none can
// hang.
#ifndef GPUKM_WGMMA_WALK_CUH
#define GPUKM_WGMMA_WALK_CUH

#include "assign/tile_pipeline.cuh"
#include "assign/wgmma.cuh"

constexpr int WARPGROUP = 4 * WARP;
constexpr int HALF_ROWS = THREAD_ROWS / 2;

__device__ __forceinline__ int thread_line(int r) {
    const int first = threadIdx.x / WARPGROUP * 128 + r / HALF_ROWS * 64;
    return first + threadIdx.x / WARP % 4 * 16 + r % 2 * 8 + threadIdx.x % WARP / 4;
}

__device__ __forceinline__ int thread_bucket(int r) { return r / 2 % 2 * 4 + threadIdx.x % 4; }

// Where a score is among its half's sums.
__device__ __forceinline__ int sum_index(int r, int slot) {
    return r / 2 % 2 * 32 + slot / 2 * 4 + r % 2 * 2 + slot % 2;
}

__device__ __forceinline__ void pin(sum_t (&sums)[64]) {
#pragma unroll
    for (sum_t& sum : sums) pin(sum);
}

// Starts one step's products for one half, as a group.
__device__ __forceinline__ void start_step(sum_t (&sums)[64], const half_t* row_tile,
                                           const half_t* center_tile, int half) {
    const int first_row = threadIdx.x / WARPGROUP * 128 + 64 * half;
    const unsigned long long a = tile_descriptor<2 * DEPTH>(row_tile + first_row * DEPTH);
    const unsigned long long b = tile_descriptor<2 * DEPTH>(center_tile);
    fence_products();
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk += 2) wgmma(sums, a + chunk, b + chunk);
    commit_products();
}

// tensor_tile.cuh describes this.
template <bool HAS_FACTORS, typename Consumer>
__device__ __forceinline__ void walk_tiles(const half_t* rows, const index_t* row_numbers,
                                           const float* row_biases, const half_t* centers,
                                           const float* center_biases, const float* center_factors,
                                           int center_count, int width, Consumer consume) {
    static_assert(THREADS % WARPGROUP == 0, "wgmma takes whole warpgroups");
    static_assert(STAGES >= 3, "two stages are read while another fills");
    const int tiles = (center_count + TILE_CENTERS - 1) / TILE_CENTERS;
    TilePipeline pipeline(rows, row_numbers, centers, center_biases, center_factors, width, tiles);
#pragma unroll
    for (int ahead = 0; ahead < STAGES - 2; ++ahead) pipeline.copy_next();

    sum_t sums[2][64];
    int stage = STAGES - 1;
    auto await_stage = [&] {
        stage = next_stage(stage);
        wait_for_copies<STAGES - 3>();
        fence_proxy();
        __syncthreads();  // this stage has landed for all, and the one before the last is free
        pipeline.copy_next();
    };
    auto multiply = [&](int half, int step) {
        start_step(sums[half], pipeline.row_tile(step, stage), pipeline.center_tile(stage), half);
    };
    auto restart = [&](int half) {
#pragma unroll
        for (int r = half * HALF_ROWS; r < (half + 1) * HALF_ROWS; ++r) {
            const float* biases = pipeline.bias_tile(stage) + thread_bucket(r);
#pragma unroll
            for (int slot = 0; slot < SLOTS; ++slot) {
                sums[half][sum_index(r, slot)] =
                    first_sum<HAS_FACTORS>(row_biases[thread_line(r)], biases + slot * BUCKETS);
            }
        }
        pin(sums[half]);
    };
    auto finish = [&](int half, int tile, int last_stage) {
        pin(sums[half]);
#pragma unroll
        for (int r = half * HALF_ROWS; r < (half + 1) * HALF_ROWS; ++r) {
            const float* biases = pipeline.bias_tile(last_stage) + thread_bucket(r);
            consume(tile, r, [&](int slot) {
                return score_of(sums[half][sum_index(r, slot)], row_biases + thread_line(r),
                                biases + slot * BUCKETS);
            });
        }
    };

    // ptxas serializes products unless it can see that they are done. So a wait comes before each
    // `finish`, even where it is idle, and none is in flight from one tile to the next.
    int last_stage = 0;
    await_stage();
    for (int tile = 0; tile < tiles; ++tile) {
        restart(0);
        multiply(0, 0);
        wait_for_products<1>();
        if (tile > 0) finish(1, tile - 1, last_stage);
        restart(1);
        multiply(1, 0);
#pragma unroll 1
        for (int step = 1; step * DEPTH < width; ++step) {
            await_stage();
            multiply(0, step);
            wait_for_products<1>();
            multiply(1, step);
        }
        wait_for_products<1>();
        finish(0, tile, stage);
        last_stage = stage;
        await_stage();
        wait_for_products<0>();
    }
    finish(1, tiles - 1, last_stage);
}

#endif
