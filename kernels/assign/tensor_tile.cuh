// Scores a tile of packed rows against all packed centres on tensor cores.
//
// A block owns TILE_ROWS rows and walks over the centres TILE_CENTERS at a time. A warp owns 64
// rows by 64 centres of a tile. A thread owns 8 of those rows and, of each, the 16 centres of one
// class.
//
// WARPS_DOWN     warps along the rows
// DEPTH          columns copied per pipeline step
// STAGES         steps in flight
// ROWS_RESIDENT  1 if the rows stay in shared memory while the centres stream past
// INT8           1 if a 16-bit column holds two int8 values, which move just as one half does. Then
//                "factors" are steps, and TILE_ROWS steps follow the rows' floors. May be left out.
#ifndef GPUKM_TENSOR_TILE_CUH
#define GPUKM_TENSOR_TILE_CUH

#include "assign/doubts.cuh"

#ifndef INT8
#define INT8 0
#endif
#if INT8
typedef int sum_t;
#else
typedef float sum_t;
#endif

constexpr int TILE_ROWS = 64 * WARPS_DOWN;
constexpr int TILE_CENTERS = 128;
constexpr int THREADS = 2 * WARP * WARPS_DOWN;
constexpr int CHUNKS = DEPTH / 8;  // 16-byte pieces in one line of a tile
constexpr int LINES_PER_SWEEP = THREADS / CHUNKS;
constexpr int SLOTS = TILE_CENTERS / CLASSES;  // centres of one class in a tile
constexpr int THREAD_ROWS = 8;

static_assert(DEPTH == 32 || DEPTH == 64, "the swizzle covers 64- and 128-byte lines");
static_assert(STAGES >= 2, "one stage is read while another fills");
static_assert(LINES_PER_SWEEP % 8 == 0, "a sweep is whole repeats of the swizzle");
static_assert(THREADS == TILE_ROWS, "each thread finishes one row");
static_assert(TILE_CENTERS % LINES_PER_SWEEP == 0, "every thread copies the same number of chunks");

typedef ClassScores<float, TILE_ROWS> TileScores;

// Where a chunk lives. Any 8 consecutive lines of one chunk cover all 32 banks. The pattern repeats
// every 8 lines, so callers add whole repeats as constants, which saves most address arithmetic.
__device__ __forceinline__ unsigned swizzled(unsigned line, unsigned chunk) {
    return line * DEPTH + 8 * (chunk ^ (line / (8 / CHUNKS) % CHUNKS));
}

// The centre that a line of the tile holds. mma gives a thread columns 2t and 2t + 1 of each group
// of 8; this order makes those the centres of one class.
__device__ __forceinline__ int center_on_line(unsigned line) {
    const int center_class = line / 64 * 4 + line % 8 / 2;
    const int slot = line % 64 / 8 * 2 + line % 2;
    return slot * CLASSES + center_class;
}

// Copies tiles into shared memory, one step of DEPTH columns after another.
struct TilePipeline {
    half_t* center_stages;
    float* floor_stages;
    half_t* row_stages;
    const half_t* rows;
    const index_t* row_numbers;
    const half_t* centers;
    const float* center_floors;
    const float* center_factors;  // null unless training or INT8
    int width, tiles;
    int tile = 0, step = 0, stage = 0;  // the next copy

    __device__ __forceinline__ TilePipeline(const half_t* rows, const index_t* row_numbers,
                                            const half_t* centers, const float* center_floors,
                                            const float* center_factors, int width, int tiles)
        : center_stages(reinterpret_cast<half_t*>(dynamic_shared_memory())),
          floor_stages(reinterpret_cast<float*>(center_stages + STAGES * TILE_CENTERS * DEPTH)),
          row_stages(reinterpret_cast<half_t*>(floor_stages + STAGES * 2 * TILE_CENTERS)),
          rows(rows),
          row_numbers(row_numbers),
          centers(centers),
          center_floors(center_floors),
          center_factors(center_factors),
          width(width),
          tiles(tiles) {}

    __device__ __forceinline__ half_t* center_tile(int at_stage) const {
        return center_stages + at_stage * TILE_CENTERS * DEPTH;
    }

    // The centres' floors, followed by their factors.
    __device__ __forceinline__ float* floor_tile(int at_stage) const {
        return floor_stages + at_stage * 2 * TILE_CENTERS;
    }

    __device__ __forceinline__ half_t* row_tile(int at_step, int at_stage) const {
        return row_stages + (ROWS_RESIDENT ? at_step : at_stage) * TILE_ROWS * DEPTH;
    }

    __device__ __forceinline__ void copy_next() {
        if (tile < tiles) {
            const int chunk = threadIdx.x % CHUNKS, first_line = threadIdx.x / CHUNKS;
            const int column = step * DEPTH + chunk * 8;
            const half_t* from =
                centers +
                (static_cast<index_t>(tile) * TILE_CENTERS + center_on_line(first_line)) * width +
                column;
            const unsigned first_place = swizzled(first_line, chunk);
#pragma unroll
            for (int sweep = 0; sweep < TILE_CENTERS / LINES_PER_SWEEP; ++sweep) {
                const int lines = sweep * LINES_PER_SWEEP;
                copy_16_async(center_tile(stage) + first_place + lines * DEPTH,
                              from + center_on_line(lines) * width);
            }
            if (!ROWS_RESIDENT || tile == 0) {
#pragma unroll
                for (int sweep = 0; sweep < TILE_ROWS / LINES_PER_SWEEP; ++sweep) {
                    const int lines = sweep * LINES_PER_SWEEP;
                    copy_16_async(row_tile(step, stage) + first_place + lines * DEPTH,
                                  rows + row_numbers[first_line + lines] * width + column);
                }
            }
            // Floats start from the floors, but integers can only take them at the end.
            const bool needs_floors = INT8 ? (step + 1) * DEPTH == width : step == 0;
            if (needs_floors && threadIdx.x < TILE_CENTERS / 4) {
                const int first = 4 * threadIdx.x, source = tile * TILE_CENTERS + first;
                copy_16_async(floor_tile(stage) + first, center_floors + source);
                if (center_factors != nullptr) {
                    copy_16_async(floor_tile(stage) + TILE_CENTERS + first,
                                  center_factors + source);
                }
            }
            stage = stage + 1 == STAGES ? 0 : stage + 1;
            if (++step * DEPTH == width) {
                step = 0;
                ++tile;
            }
        }
        commit_copies();  // even an empty group, so that every wait counts alike
    }
};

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
        for (int down = 0; down < 4; ++down) load_matrices(a[down], own_row + 16 * down * DEPTH);
#pragma unroll
        for (int across = 0; across < 8; across += 2) {
            unsigned b[4];
            load_matrices(b, own_center + 8 * across * DEPTH);
#pragma unroll
            for (int down = 0; down < 4; ++down) {
                multiply_add(scores[down][across], a[down], b[0], b[1]);
                multiply_add(scores[down][across + 1], a[down], b[2], b[3]);
            }
        }
    }
}

__device__ __forceinline__ int thread_line(int r) {
    return threadIdx.x / (2 * WARP) * 64 + 8 * r + threadIdx.x % WARP / 4;
}

__device__ __forceinline__ int thread_class() {
    return threadIdx.x / WARP % 2 * 4 + threadIdx.x % 4;
}

// Calls consume(tile, r, score) for each tile and each of the thread's rows; score(slot) gives a
// float. `row_numbers` and `row_floors` are in shared memory, with an entry for every line.
template <bool HAS_FACTORS, typename Consumer>
__device__ __forceinline__ void walk_tiles(const half_t* rows, const index_t* row_numbers,
                                           const float* row_floors, const half_t* centers,
                                           const float* center_floors, const float* center_factors,
                                           int center_count, int width, Consumer consume) {
    const int warp = threadIdx.x / WARP;
    const int tiles = (center_count + TILE_CENTERS - 1) / TILE_CENTERS;
    TilePipeline pipeline(rows, row_numbers, centers, center_floors, center_factors, width, tiles);
#pragma unroll
    for (int ahead = 0; ahead < STAGES - 1; ++ahead) pipeline.copy_next();

    int stage = 0;
    for (int tile = 0; tile < tiles; ++tile) {
        sum_t sums[4][8][4];  // [r / 2][slot / 2][r % 2 * 2 + slot % 2]
        for (int step = 0; step * DEPTH < width; ++step) {
            wait_for_copies<STAGES - 2>();
            __syncthreads();  // this stage has landed for all, and the previous one is free
            pipeline.copy_next();
            if (step == 0) {
                const float* floors = pipeline.floor_tile(stage) + thread_class();
#pragma unroll
                for (int r = 0; r < THREAD_ROWS; ++r) {
                    const float row_floor = row_floors[thread_line(r)];
#pragma unroll
                    for (int slot = 0; slot < SLOTS; ++slot) {
                        const float factor =
                            HAS_FACTORS ? floors[TILE_CENTERS + slot * CLASSES] : 1.0f;
                        sums[r / 2][slot / 2][r % 2 * 2 + slot % 2] =
                            INT8 ? 0 : row_floor * factor + floors[slot * CLASSES];
                    }
                }
            }
            multiply_step(sums, pipeline.row_tile(step, stage), pipeline.center_tile(stage),
                          warp / 2 * 64, warp % 2 * 64);
            stage = stage + 1 == STAGES ? 0 : stage + 1;
        }
        // The last step's stage is not refilled before the next barrier.
        const float* floors =
            pipeline.floor_tile((stage == 0 ? STAGES : stage) - 1) + thread_class();
#pragma unroll
        for (int r = 0; r < THREAD_ROWS; ++r) {
            consume(tile, r, [&](int slot) -> float {
                const float sum = sums[r / 2][slot / 2][r % 2 * 2 + slot % 2];
                if (!INT8) return sum;
                const float* own = row_floors + thread_line(r);
                return sum * floors[TILE_CENTERS + slot * CLASSES] * own[TILE_ROWS] +
                       (own[0] + floors[slot * CLASSES]);
            });
        }
    }
}

// Finds each row's lowest two scores in each class. The result reuses the pipeline's memory.
template <bool HAS_FACTORS>
__device__ __forceinline__ const TileScores& score_tile(
    const half_t* rows, const index_t* row_numbers, const float* row_floors, const half_t* centers,
    const float* center_floors, const float* center_factors, int center_count, int width) {
    // A key is a score's bits with the slot in the lowest four. Keys compare as integers, which
    // misorders only negative scores, and each of those is a candidate anyway.
    int best[THREAD_ROWS], second[THREAD_ROWS], best_tile[THREAD_ROWS];
#pragma unroll
    for (int r = 0; r < THREAD_ROWS; ++r) {
        best[r] = second[r] = __float_as_int(infinity());
        best_tile[r] = 0;
    }
    walk_tiles<HAS_FACTORS>(rows, row_numbers, row_floors, centers, center_floors, center_factors,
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
        const int row = thread_line(r), own_class = thread_class();
        found.best[own_class][row] = __int_as_float(best[r]);
        found.second[own_class][row] = __int_as_float(second[r]);
        found.center[own_class][row] =
            best_tile[r] * TILE_CENTERS + (best[r] & (SLOTS - 1)) * CLASSES + own_class;
    }
    __syncthreads();
    return found;
}

#endif
