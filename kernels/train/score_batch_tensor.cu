// Approximate labels for a training batch against all centres, on tensor cores. Results are a label
// and the lowest two scores, for keep_scores in batches.cu.
// tensor_tile.cuh says what a block, a warp and a thread own; blockIdx.y is the problem.
#include "assign/tensor_tile.cuh"

// Entry i of the batch is packed row listed[i], or row i if there is no list.
extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
    score_batch_tensor(const half_t* __restrict__ rows, const float* __restrict__ row_biases,
                       const index_t* __restrict__ listed, index_t count, int width,
                       const half_t* __restrict__ centers, const float* __restrict__ center_biases,
                       const float* __restrict__ center_factors, int padded_k,
                       int* __restrict__ found_labels, double* __restrict__ found_scores) {
    __shared__ index_t indices[TILE_ROWS];
    __shared__ float biases[TILE_ROWS];
    const index_t entry = blockIdx.y * count + lesser(global_thread(), count - 1);
    indices[threadIdx.x] = listed == nullptr ? entry : listed[entry];
    biases[threadIdx.x] = row_biases[indices[threadIdx.x]];
    __syncthreads();
    const index_t first = static_cast<index_t>(blockIdx.y) * padded_k;
    const TileScores& found =
        score_tile<true>(rows, indices, biases, centers + first * width, center_biases + first,
                         center_factors + first, padded_k, width);
    if (global_thread() < count)
        found.report(threadIdx.x, blockIdx.y * count + global_thread(), found_labels, found_scores);
}
