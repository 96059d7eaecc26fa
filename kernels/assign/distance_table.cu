// Writes every distance between some rows and some centres.
// direct_tile.cuh says what a block and a thread own; blockIdx.y is the problem.
//
// OUT       the table's element type
// REPORTED  1 for distances as users see them; otherwise they are squared.
#include "assign/direct_tile.cuh"

typedef OUT out_t;

// Covers `count` rows: the first ones, or those that `listed` names.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    distance_table(const row_t* __restrict__ rows, const double* __restrict__ affine,
                   const index_t* __restrict__ listed, index_t count, int d,
                   const double* __restrict__ centers, int k, index_t row_stride,
                   index_t center_stride, index_t problem_stride, out_t* __restrict__ table) {
    __shared__ index_t indices[TILE_ROWS];
    __shared__ DirectTiles tiles;
    const int center_tiles = (k + TILE_CENTERS - 1) / TILE_CENTERS;
    const index_t first_row = static_cast<index_t>(blockIdx.x / center_tiles) * TILE_ROWS;
    const int first_center = blockIdx.x % center_tiles * TILE_CENTERS;
    if (threadIdx.x < TILE_ROWS) {
        const index_t entry = blockIdx.y * count + lesser(first_row + threadIdx.x, count - 1);
        indices[threadIdx.x] = listed == nullptr ? entry : listed[entry];
    }

    centers += static_cast<index_t>(blockIdx.y) * k * d;
    table += blockIdx.y * problem_stride;
    real_t distances[THREAD_ROWS][SLOTS];
    measure_tile(
        distances, tiles, rows, affine, indices, d,
        StoredCenters{centers + static_cast<index_t>(first_center) * d, k - first_center, d});
#pragma unroll
    for (int r = 0; r < THREAD_ROWS; ++r) {
        const int own = first_thread_row() + r;
        const bool has_direction = Row(rows, affine, indices[own], d).has_direction();
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot) {
            const int center = first_center + slot * BUCKETS + thread_bucket();
            if (first_row + own >= count || center >= k) continue;
            real_t distance = has_direction ? distances[r][slot] : real_t(RIGHT_ANGLE);
            if (REPORTED) distance = reported(distance);
            table[(first_row + own) * row_stride + center * center_stride] =
                static_cast<out_t>(distance);
        }
    }
}
