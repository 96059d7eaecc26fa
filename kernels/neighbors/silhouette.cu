// Each row's mean distance to its own cluster and to the nearest other, with no table of distances.
// direct_tile.cuh says what a block and a thread own; then a thread adds up one row's line.
#include "assign/direct_tile.cuh"

// Half a tile is added up at a time, which fits every card's shared memory.
constexpr int HALF = TILE_CENTERS / 2;
constexpr int LEAST_BLOCKS = sizeof(real_t) == 4 ? 2 : 1;
constexpr int LINE = HALF + 1;  // padded, so that adjacent rows do not share a bank

// `order` lists the rows by cluster, `labels` follows it, and cluster c ends at ends[c]. The launch
// covers the places from `first`. `means` has two entries for each place.
extern "C" __global__ void __launch_bounds__(THREADS, LEAST_BLOCKS)
    silhouette(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t n, int d,
               const index_t* __restrict__ order, const int* __restrict__ labels,
               const index_t* __restrict__ ends, index_t first, double* __restrict__ means) {
    __shared__ index_t numbers[TILE_ROWS], others[TILE_CENTERS];
    __shared__ DirectTiles tiles;
    real_t* lines = reinterpret_cast<real_t*>(dynamic_shared_memory());
    const index_t place = first + static_cast<index_t>(blockIdx.x) * TILE_ROWS + threadIdx.x;
    const bool owns_row = threadIdx.x < TILE_ROWS && place < n;
    if (threadIdx.x < TILE_ROWS) numbers[threadIdx.x] = order[lesser(place, n - 1)];

    double running = 0.0, nearest = infinity();
    index_t begin = 0, end = ends[0];
    int cluster = 0;
    for (index_t start = 0; start < n; start += TILE_CENTERS) {
        if (threadIdx.x < TILE_CENTERS)
            others[threadIdx.x] = order[lesser(start + threadIdx.x, n - 1)];
        real_t distances[THREAD_ROWS][SLOTS];
        measure_tile(distances, tiles, rows, affine, numbers, d, [&](int line, int column) {
            return Row(rows, affine, others[line], d).as<real_t>(column);
        });
#pragma unroll
        for (int half = 0; half < 2; ++half) {
#pragma unroll
            for (int i = 0; i < THREAD_ROWS * SLOTS / 2; ++i) {
                const int r = i % THREAD_ROWS, slot = half * SLOTS / 2 + i / THREAD_ROWS;
                const int line = first_thread_row() + r, other = slot * BUCKETS + thread_bucket();
                const bool have_directions = Row(rows, affine, numbers[line], d).has_direction() &&
                                             Row(rows, affine, others[other], d).has_direction();
                const real_t apart = numbers[line] == others[other] ? 0 : RIGHT_ANGLE;
                lines[line * LINE + other % HALF] =
                    reported(have_directions ? distances[r][slot] : apart);
            }
            __syncthreads();
            const index_t from = start + half * HALF;
            for (index_t other = from; owns_row && other < lesser(from + HALF, n); ++other) {
                running += lines[threadIdx.x * LINE + (other - from)];
                if (other + 1 < end) continue;
                if (cluster == labels[place])
                    means[2 * place] = running / greater(end - begin - 1, index_t(1));
                else nearest = lesser(nearest, running / (end - begin));
                running = 0.0;
                begin = end;
                if (end < n) end = ends[++cluster];
            }
            __syncthreads();
        }
    }
    if (owns_row) means[2 * place + 1] = nearest;
}
