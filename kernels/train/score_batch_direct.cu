// Labels for a training batch by direct differences, for keep_scores in batches.cu.
// direct_tile.cuh says what a block and a thread own; blockIdx.y is the problem.
#include "assign/direct_tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    score_batch_direct(const row_t* __restrict__ rows, const double* __restrict__ affine,
                       const index_t* __restrict__ listed, index_t count, int d,
                       const double* __restrict__ centers, const float* __restrict__ factors, int k,
                       int* __restrict__ found_labels, double* __restrict__ found_scores) {
    __shared__ index_t indices[TILE_ROWS];
    __shared__ DirectTiles tiles;
    __shared__ BucketScores<real_t, TILE_ROWS> found;
    const index_t entry = static_cast<index_t>(blockIdx.x) * TILE_ROWS + threadIdx.x;
    const index_t first = blockIdx.y * count, first_center = static_cast<index_t>(blockIdx.y) * k;
    if (threadIdx.x < TILE_ROWS) indices[threadIdx.x] = listed[first + lesser(entry, count - 1)];
    search_tile(found, tiles, rows, affine, indices, d, centers + first_center * d,
                factors + first_center, k);
    if (threadIdx.x < TILE_ROWS && entry < count)
        found.report(threadIdx.x, first + entry, found_labels, found_scores);
}
