// Squared distances by direct differences, for a tile of rows and centres.
//
// A block owns 128 rows by 64 centres. A thread owns 4 adjacent rows and the 8 centres of one
// bucket.
#ifndef GPUKM_DIRECT_TILE_CUH
#define GPUKM_DIRECT_TILE_CUH

#include "assign/ambiguous.cuh"
#include "rows.cuh"

constexpr int THREADS = 256;
constexpr int TILE_ROWS = 128;
constexpr int TILE_CENTERS = 64;
constexpr int DEPTH = 16;
constexpr int THREAD_ROWS = 4;
constexpr int SLOTS = TILE_CENTERS / BUCKETS;

static_assert(THREADS * THREAD_ROWS * SLOTS == TILE_ROWS * TILE_CENTERS, "threads cover the tile");

// Padded by two, so that the transposing stores of a warp fall in different banks.
struct DirectTiles {
    real_t rows[DEPTH][TILE_ROWS + 2];
    real_t centers[DEPTH][TILE_CENTERS + 2];
};

__device__ __forceinline__ int first_thread_row() { return threadIdx.x / BUCKETS * THREAD_ROWS; }
__device__ __forceinline__ int thread_bucket() { return threadIdx.x % BUCKETS; }

// Centres past `count` read as zero.
struct StoredCenters {
    const double* values;
    int count, d;

    __device__ __forceinline__ real_t operator()(int line, int column) const {
        return line < count ? static_cast<real_t>(values[static_cast<index_t>(line) * d + column])
                            : 0;
    }
};

// `numbers` names the row on each line of the tile, and `center_value` reads a line and column.
template <typename Centers>
__device__ __forceinline__ void measure_tile(real_t (&distances)[THREAD_ROWS][SLOTS],
                                             DirectTiles& tiles, const row_t* rows,
                                             const double* affine, const index_t* numbers, int d,
                                             Centers center_value) {
#pragma unroll
    for (int r = 0; r < THREAD_ROWS; ++r) {
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot) distances[r][slot] = 0;
    }
#pragma unroll 1
    for (int first_column = 0; first_column < d; first_column += DEPTH) {
        __syncthreads();  // the previous step's tiles are free
        const int depth = threadIdx.x % DEPTH, column = first_column + depth;
        if (column < d) {
#pragma unroll 4
            for (int line = threadIdx.x / DEPTH; line < TILE_ROWS; line += THREADS / DEPTH) {
                tiles.rows[depth][line] = Row(rows, affine, numbers[line], d).as<real_t>(column);
            }
#pragma unroll 4
            for (int line = threadIdx.x / DEPTH; line < TILE_CENTERS; line += THREADS / DEPTH) {
                tiles.centers[depth][line] = center_value(line, column);
            }
        }
        __syncthreads();
        const int columns = lesser(DEPTH, d - first_column);
#pragma unroll 2
        for (int at = 0; at < columns; ++at) {
#pragma unroll
            for (int r = 0; r < THREAD_ROWS; ++r) {
#pragma unroll
                for (int slot = 0; slot < SLOTS; ++slot) {
                    const real_t gap = tiles.rows[at][first_thread_row() + r] -
                                       tiles.centers[at][slot * BUCKETS + thread_bucket()];
                    distances[r][slot] += term(gap);
                }
            }
        }
    }
}

// Finds each row's lowest two distances in each bucket, times the centres' `factors` if given.
__device__ __forceinline__ void search_tile(BucketScores<real_t, TILE_ROWS>& found,
                                            DirectTiles& tiles, const row_t* rows,
                                            const double* affine, const index_t* numbers, int d,
                                            const double* centers, const float* factors, int k) {
    real_t best[THREAD_ROWS], second[THREAD_ROWS];
    int best_center[THREAD_ROWS];
#pragma unroll
    for (int r = 0; r < THREAD_ROWS; ++r) {
        best[r] = second[r] = infinity();
        best_center[r] = 0;
    }
#pragma unroll 1
    for (int first = 0; first < k; first += TILE_CENTERS) {
        real_t distances[THREAD_ROWS][SLOTS];
        measure_tile(distances, tiles, rows, affine, numbers, d,
                     StoredCenters{centers + static_cast<index_t>(first) * d, k - first, d});
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot) {
            const int center = first + slot * BUCKETS + thread_bucket();
            if (center >= k) continue;
            const real_t factor = factors == nullptr ? 1.0f : factors[center];
#pragma unroll
            for (int r = 0; r < THREAD_ROWS; ++r) {
                const real_t distance =
                    factors == nullptr ? distances[r][slot] : distances[r][slot] * factor;
                second[r] = lesser(second[r], greater(best[r], distance));
                if (distance < best[r]) {
                    best[r] = distance;
                    best_center[r] = center;
                }
            }
        }
    }
#pragma unroll
    for (int r = 0; r < THREAD_ROWS; ++r) {
        found.best[thread_bucket()][first_thread_row() + r] = best[r];
        found.second[thread_bucket()][first_thread_row() + r] = second[r];
        found.center[thread_bucket()][first_thread_row() + r] = best_center[r];
    }
    __syncthreads();
}

#endif
