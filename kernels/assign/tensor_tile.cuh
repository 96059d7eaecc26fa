// Scores a tile of packed rows against all packed centres on tensor cores.
//
// A block owns TILE_ROWS rows and walks over the centres TILE_CENTERS at a time. A thread follows
// THREAD_ROWS pairs of a row, thread_line(r), and a bucket, thread_bucket(r).
//
// walk_tiles calls consume(tile, r, score) for each tile and each r; score(slot) gives a float.
// Its `row_numbers` and `row_biases` are in shared memory, with an entry for every line.
//
// WGMMA  1 to multiply with Hopper's wgmma; may be left out. tile_pipeline.cuh has the rest.
#ifndef GPUKM_TENSOR_TILE_CUH
#define GPUKM_TENSOR_TILE_CUH

#if WGMMA
#define SHARED_ALIGNMENT 1024  // wgmma swizzles whole addresses
#endif
#include "assign/tile_pipeline.cuh"
#if WGMMA
#include "assign/wgmma_walk.cuh"
#else
#include "assign/mma_walk.cuh"
#endif

// Finds each row's lowest two scores in each bucket. The result reuses the pipeline's memory.
template <bool HAS_FACTORS>
__device__ __forceinline__ TileScores& score_tile(const half_t* rows, const index_t* row_numbers,
                                                  const float* row_biases, const half_t* centers,
                                                  const float* center_biases,
                                                  const float* center_factors, int center_count,
                                                  int width) {
    // A key is a score's bits with the slot in the lowest four. Keys compare as integers, which
    // misorders only negative scores, and each of those is a candidate anyway.
    int best[THREAD_ROWS], second[THREAD_ROWS], best_tile[THREAD_ROWS];
#pragma unroll
    for (int r = 0; r < THREAD_ROWS; ++r) {
        best[r] = second[r] = __float_as_int(infinity());
        best_tile[r] = 0;
    }
    walk_tiles<HAS_FACTORS>(rows, row_numbers, row_biases, centers, center_biases, center_factors,
                            center_count, width, [&](int tile, int r, auto score) {
                                const int earlier_best = best[r];
#pragma unroll
                                for (int slot = 0; slot < SLOTS; ++slot) {
                                    const int key =
                                        (__float_as_int(score(slot)) & ~(SLOTS - 1)) | slot;
                                    second[r] = lesser(second[r], greater(best[r], key));
                                    best[r] = lesser(best[r], key);
                                }
                                if (best[r] != earlier_best) best_tile[r] = tile;
                            });

    __syncthreads();  // every warp has finished with the tiles
    TileScores& found = *reinterpret_cast<TileScores*>(dynamic_shared_memory());
#pragma unroll
    for (int r = 0; r < THREAD_ROWS; ++r) {
        const int row = thread_line(r), own_bucket = thread_bucket(r);
        found.best[own_bucket][row] = __int_as_float(best[r]);
        found.second[own_bucket][row] = __int_as_float(second[r]);
        found.center[own_bucket][row] =
            best_tile[r] * TILE_CENTERS + (best[r] & (SLOTS - 1)) * BUCKETS + own_bucket;
    }
    __syncthreads();
    return found;
}

#endif
