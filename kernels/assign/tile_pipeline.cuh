// The shape of a tile of packed rows and centres, and its way into shared memory.
//
// WARPS_DOWN     a tile's rows, in units of 64
// DEPTH          columns copied per pipeline step
// STAGES         steps that shared memory holds
// ROWS_RESIDENT  1 if the rows stay in shared memory while the centres stream past
// INT8           1 if a 16-bit column holds two int8 values, which move just as one half does. Then
//                "factors" are steps, and TILE_ROWS steps follow the rows' biases. May be left out.
#ifndef GPUKM_TILE_PIPELINE_CUH
#define GPUKM_TILE_PIPELINE_CUH

#include "assign/ambiguous.cuh"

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
constexpr int SLOTS = TILE_CENTERS / BUCKETS;  // centres of one bucket in a tile
constexpr int THREAD_ROWS = 8;  // pairs of a row and a bucket that one thread follows

static_assert(DEPTH == 32 || DEPTH == 64, "the swizzle covers 64- and 128-byte lines");
static_assert(STAGES >= 2, "one stage is read while another fills");
static_assert(LINES_PER_SWEEP % 8 == 0, "a sweep is whole repeats of the swizzle");
static_assert(THREADS == TILE_ROWS, "each thread finishes one row");
static_assert(TILE_CENTERS % LINES_PER_SWEEP == 0, "every thread copies the same number of chunks");

typedef BucketScores<float, TILE_ROWS> TileScores;

// Where a chunk lives. Any 8 consecutive lines of one chunk cover all 32 banks. The pattern repeats
// every 8 lines, so callers add whole repeats as constants, which saves most address arithmetic.
__device__ __forceinline__ unsigned swizzled(unsigned line, unsigned chunk) {
    return line * DEPTH + 8 * (chunk ^ (line / (8 / CHUNKS) % CHUNKS));
}

// The centre that a line of the tile holds. mma gives a thread columns 2t and 2t + 1 of each group
// of 8; this order makes those the centres of one bucket.
__device__ __forceinline__ int center_on_line(unsigned line) {
    const int center_bucket = line / 64 * 4 + line % 8 / 2;
    const int slot = line % 64 / 8 * 2 + line % 2;
    return slot * BUCKETS + center_bucket;
}

// Copies a thread's chunk of every LINES_PER_SWEEP-th line. All the sources are found first, so
// that Turing, which copies through registers, has all its loads in flight at once.
template <int LINES, typename Source>
__device__ __forceinline__ void copy_lines(half_t* to, Source source_of) {
    constexpr int SWEEPS = LINES / LINES_PER_SWEEP, BATCH = __CUDA_ARCH__ < 800 ? SWEEPS : 1;
#pragma unroll
    for (int first = 0; first < SWEEPS; first += BATCH) {
        const half_t* from[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i) from[i] = source_of((first + i) * LINES_PER_SWEEP);
#pragma unroll
        for (int i = 0; i < BATCH; ++i)
            copy_16_async(to + (first + i) * LINES_PER_SWEEP * DEPTH, from[i]);
    }
}

// Copies tiles into shared memory, one step of DEPTH columns after another.
struct TilePipeline {
    half_t* center_stages;
    float* bias_stages;
    half_t* row_stages;
    const half_t* rows;
    const index_t* row_numbers;
    const half_t* centers;
    const float* center_biases;
    const float* center_factors;  // null unless training or INT8
    int width, tiles;
    int tile = 0, step = 0, stage = 0;  // the next copy

    __device__ __forceinline__ TilePipeline(const half_t* rows, const index_t* row_numbers,
                                            const half_t* centers, const float* center_biases,
                                            const float* center_factors, int width, int tiles)
        : center_stages(reinterpret_cast<half_t*>(dynamic_shared_memory())),
          bias_stages(reinterpret_cast<float*>(center_stages + STAGES * TILE_CENTERS * DEPTH)),
          row_stages(reinterpret_cast<half_t*>(bias_stages + STAGES * 2 * TILE_CENTERS)),
          rows(rows),
          row_numbers(row_numbers),
          centers(centers),
          center_biases(center_biases),
          center_factors(center_factors),
          width(width),
          tiles(tiles) {}

    __device__ __forceinline__ half_t* center_tile(int at_stage) const {
        return center_stages + at_stage * TILE_CENTERS * DEPTH;
    }

    // The centres' biases, followed by their factors.
    __device__ __forceinline__ float* bias_tile(int at_stage) const {
        return bias_stages + at_stage * 2 * TILE_CENTERS;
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
            if (!ROWS_RESIDENT || tile == 0) {
                copy_lines<TILE_ROWS>(row_tile(step, stage) + first_place, [&](int lines) {
                    return rows + row_numbers[first_line + lines] * width + column;
                });
            }
            copy_lines<TILE_CENTERS>(center_tile(stage) + first_place, [&](int lines) {
                return from + center_on_line(lines) * width;
            });
            // Floats start from the biases, but integers can only take them at the end.
            const bool needs_biases = INT8 ? (step + 1) * DEPTH == width : step == 0;
            if (needs_biases && threadIdx.x < TILE_CENTERS / 4) {
                const int first = 4 * threadIdx.x, source = tile * TILE_CENTERS + first;
                copy_16_async(bias_tile(stage) + first, center_biases + source);
                if (center_factors != nullptr) {
                    copy_16_async(bias_tile(stage) + TILE_CENTERS + first, center_factors + source);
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

// What a sum starts from. `own` points at the centre's bias in a bias tile.
template <bool HAS_FACTORS>
__device__ __forceinline__ sum_t first_sum(float row_bias, const float* own) {
    return INT8 ? 0 : row_bias * (HAS_FACTORS ? own[TILE_CENTERS] : 1.0f) + *own;
}

// The score from a finished sum. Integers take their steps and biases only now.
__device__ __forceinline__ float score_of(sum_t sum, const float* row_bias, const float* own) {
    if (!INT8) return sum;
    return static_cast<float>(sum) * own[TILE_CENTERS] * row_bias[TILE_ROWS] + (*row_bias + *own);
}

__device__ __forceinline__ int next_stage(int stage) { return stage + 1 == STAGES ? 0 : stage + 1; }

#endif
