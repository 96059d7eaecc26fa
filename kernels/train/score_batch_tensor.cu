// Approximate labels for a training batch, on tensor cores: against all centres, or in two levels.
// tensor_tile.cuh says what a block, a warp and a thread own.
//
// Place i of the batch is packed row listed[i], or row i if there is no list. Results are a label
// and the lowest two scores, for keep_scores in batches.cu.
#include "assign/tensor_tile.cuh"

// Scores the rows at `place` (one for each thread) against `center_count` packed centres.
__device__ __forceinline__ const TileScores& score_places(
    index_t place, index_t* numbers, float* biases, const half_t* rows, const float* row_biases,
    const index_t* listed, const half_t* centers, const float* center_biases,
    const float* center_factors, int center_count, int width) {
    numbers[threadIdx.x] = listed == nullptr ? place : listed[place];
    biases[threadIdx.x] = row_biases[numbers[threadIdx.x]];
    __syncthreads();
    return score_tile<true>(rows, numbers, biases, centers, center_biases, center_factors,
                            center_count, width);
}

// blockIdx.y is the problem. With `probes`, the centres are the coarse centroids, and each row gets
// the best group of each bucket to search. The group of its last label takes the place of the
// worst, if it is not among them.
extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
    score_batch_tensor(const half_t* __restrict__ rows, const float* __restrict__ row_biases,
                       const index_t* __restrict__ listed, index_t count, int width,
                       const half_t* __restrict__ centers, const float* __restrict__ center_biases,
                       const float* __restrict__ center_factors, int k,
                       const int* __restrict__ last_groups, int* __restrict__ probes,
                       int* __restrict__ found_labels, double* __restrict__ found_scores) {
    __shared__ index_t numbers[TILE_ROWS];
    __shared__ float biases[TILE_ROWS];
    const index_t first_center =
        static_cast<index_t>(blockIdx.y) * ((k + TILE_CENTERS - 1) / TILE_CENTERS * TILE_CENTERS);
    const TileScores& found =
        score_places(blockIdx.y * count + lesser(global_thread(), count - 1), numbers, biases, rows,
                     row_biases, listed, centers + first_center * width,
                     center_biases + first_center, center_factors + first_center, k, width);
    if (global_thread() >= count) return;
    const index_t place = blockIdx.y * count + global_thread();
    if (probes == nullptr) {
        found.report(threadIdx.x, place, found_labels, found_scores);
        return;
    }
    const int last_group = last_groups[place];
    bool has_last = last_group < 0;
    int worst = 0;
    for (int c = 0; c < BUCKETS; ++c) {
        const int group = found.center[c][threadIdx.x];
        probes[place * BUCKETS + c] = group;
        has_last |= group == last_group;
        if (found.best[c][threadIdx.x] > found.best[worst][threadIdx.x]) worst = c;
    }
    if (!has_last) probes[place * BUCKETS + worst] = last_group;
}

// The second level. `order` sorts the (row, probe) pairs by group, and group g's packed centres are
// lines line_starts[g] onward. Its blocks start at pair_starts[g] / TILE_ROWS + g, which leaves
// enough before the next group's. Labels come out as line numbers.
extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
    score_groups(const half_t* __restrict__ rows, const float* __restrict__ row_biases,
                 const index_t* __restrict__ listed, int width, const index_t* __restrict__ order,
                 const index_t* __restrict__ pair_starts, const int* __restrict__ line_starts,
                 int groups, const half_t* __restrict__ centers,
                 const float* __restrict__ center_biases, const float* __restrict__ center_factors,
                 int* __restrict__ found_labels, double* __restrict__ found_scores) {
    __shared__ index_t numbers[TILE_ROWS];
    __shared__ float biases[TILE_ROWS];
    __shared__ index_t pairs[TILE_ROWS];
    __shared__ int block_line;
    int group = 0;
    for (int above = groups; above - group > 1;) {
        const int middle = (group + above) / 2;
        if (pair_starts[middle] / TILE_ROWS + middle <= blockIdx.x) group = middle;
        else above = middle;
    }
    const index_t begin = pair_starts[group], end = pair_starts[group + 1];
    const index_t first = begin + (blockIdx.x - begin / TILE_ROWS - group) * TILE_ROWS;
    if (first >= end) return;

    // Kept in shared memory, because scoring needs every register.
    const index_t pair = order[lesser(first + threadIdx.x, end - 1)];
    const int line = line_starts[group];
    pairs[threadIdx.x] = first + threadIdx.x < end ? pair : -1;
    if (threadIdx.x == 0) block_line = line;
    const TileScores& found =
        score_places(pair / BUCKETS, numbers, biases, rows, row_biases, listed,
                     centers + static_cast<index_t>(line) * width, center_biases + line,
                     center_factors + line, line_starts[group + 1] - line, width);
    if (pairs[threadIdx.x] < 0) return;
    found.report(threadIdx.x, pairs[threadIdx.x], found_labels, found_scores);
    found_labels[pairs[threadIdx.x]] += block_line;
}
