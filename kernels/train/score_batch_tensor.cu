// Approximate labels for a training batch, on tensor cores. Results are a label and the lowest two
// scores, for keep_scores in batches.cu.
// tensor_tile.cuh says what a block, a warp and a thread own; blockIdx.y is the problem.
#include "assign/tensor_tile.cuh"
#include "train/batches.cuh"

// Entry i of the batch is packed row listed[i], or row i if there is no list. With no `order`, a
// problem's `count` entries are scored against all its `padded_k` centres.
//
// Otherwise `order` sorts the pairs of choose_groups.cu by group, and each is scored against its
// group g, whose packed centres are slots slot_starts[g] onward. That group's blocks start at
// pair_starts[g] / TILE_ROWS + g, which leaves enough before the next one's. Labels are then slots.
extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
    score_batch_tensor(const half_t* __restrict__ rows, const float* __restrict__ row_biases,
                       const index_t* __restrict__ listed, int count, int width,
                       const int* __restrict__ order, const int* __restrict__ pair_starts,
                       const int* __restrict__ slot_starts, int groups,
                       const half_t* __restrict__ centers, const float* __restrict__ center_biases,
                       const float* __restrict__ center_factors, int padded_k,
                       int* __restrict__ found_labels, double* __restrict__ found_scores) {
    // Kept in shared memory, because scoring needs every register.
    __shared__ index_t indices[TILE_ROWS];
    __shared__ float biases[TILE_ROWS];
    __shared__ int results[TILE_ROWS], first_label;
    int first = blockIdx.y * count + blockIdx.x * TILE_ROWS, end = (blockIdx.y + 1) * count;
    int slot = blockIdx.y * padded_k, slots = padded_k;
    if (order != nullptr) {
        int group = 0;
        for (int above = groups; above - group > 1;) {
            const int middle = (group + above) / 2;
            if (pair_starts[middle] / TILE_ROWS + middle <= blockIdx.x) group = middle;
            else above = middle;
        }
        const int begin = pair_starts[group];
        first = begin + (blockIdx.x - begin / TILE_ROWS - group) * TILE_ROWS;
        end = pair_starts[group + 1];
        slot = slot_starts[group];
        slots = slot_starts[group + 1] - slot;
    }
    if (first >= end) return;

    const int at = first + threadIdx.x, own = lesser(at, end - 1);
    const int result = order == nullptr ? own : order[own];
    const int entry = order == nullptr ? result : result / PROBES;
    results[threadIdx.x] = at < end ? result : -1;
    if (threadIdx.x == 0) first_label = order == nullptr ? 0 : slot;
    indices[threadIdx.x] = listed == nullptr ? entry : listed[entry];
    biases[threadIdx.x] = row_biases[indices[threadIdx.x]];
    __syncthreads();
    const TileScores& found =
        score_tile<true>(rows, indices, biases, centers + static_cast<index_t>(slot) * width,
                         center_biases + slot, center_factors + slot, slots, width);
    if (results[threadIdx.x] < 0) return;
    found.report(threadIdx.x, results[threadIdx.x], found_labels, found_scores);
    found_labels[results[threadIdx.x]] += first_label;
}
