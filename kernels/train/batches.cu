// The bookkeeping of mini-batch training: which rows a batch has, and what each row last scored.
// A row's `scores` are its error and the gap to its second choice. Label k means none.
#include "common.cuh"

// `Batches.rows` in backends/protocol.py.
__device__ __forceinline__ index_t batch_row(const int* offsets, index_t place, int batches,
                                             index_t step, index_t n) {
    return (place * batches + (offsets[place] + step) % batches) % n;
}

// A thread owns a place in the batch. With `groups`, it also finds the group of the row's last
// label.
extern "C" __global__ void __launch_bounds__(256, 4)
    list_batch(const int* __restrict__ offsets, index_t count, int batches, index_t step, index_t n,
               const int* __restrict__ labels, const int* __restrict__ groups,
               index_t* __restrict__ listed, int* __restrict__ last_groups) {
    const index_t place = global_thread();
    if (place >= count) return;
    listed[place] = batch_row(offsets, place, batches, step, n);
    if (groups != nullptr) last_groups[place] = groups[labels[listed[place]]];
}

// A thread owns a place, and merges its `probes` results. `line_centers` turns lines into labels.
extern "C" __global__ void __launch_bounds__(256, 4)
    keep_scores(const index_t* __restrict__ listed, index_t count, int probes,
                const int* __restrict__ found_labels, const double* __restrict__ found_scores,
                const index_t* __restrict__ line_centers, const float* __restrict__ factors,
                double to_unit, int* __restrict__ batch_labels, int* __restrict__ labels,
                float* __restrict__ scores) {
    const index_t place = global_thread();
    if (place >= count) return;
    double best = infinity(), second = infinity();
    int label = found_labels[place * probes];
    for (index_t pair = place * probes; pair < (place + 1) * probes; ++pair) {
        const double score = found_scores[2 * pair];
        second = lesser(lesser(second, found_scores[2 * pair + 1]), greater(best, score));
        if (score < best) {
            best = score;
            label = found_labels[pair];
        }
    }
    batch_labels[place] = label = line_centers == nullptr ? label : line_centers[label];
    const index_t row = listed[place];
    if (place == count - 1 && place > 0 && row == listed[0])
        return;  // wrapped onto another thread's row
    labels[row] = label;
    scores[2 * row] = greater(best, 0.0) / fmax(factors[label], 1e-6f) * to_unit;
    scores[2 * row + 1] = fmin((second - best) * to_unit, 1e30);
}

// A block owns a batch.
extern "C" __global__ void __launch_bounds__(256, 4)
    total_batches(const int* __restrict__ offsets, index_t count, int batches, index_t first_step,
                  index_t n, const float* __restrict__ scores, const double* __restrict__ weights,
                  double* __restrict__ totals) {
    __shared__ double scratch[256 / WARP];
    double total = 0.0;
    for (index_t place = threadIdx.x; place < count; place += blockDim.x) {
        const index_t row = batch_row(offsets, place, batches, first_step + blockIdx.x, n);
        total += scores[2 * row] * (weights == nullptr ? 1.0 : weights[row]);
    }
    total = block_sum(total, scratch);
    if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

// A thread owns a row, and unlabels it if its cluster is flagged. With no flags, it clears the row.
extern "C" __global__ void __launch_bounds__(256, 4)
    forget_rows(const int* __restrict__ is_forgotten, index_t n, int k, int* __restrict__ labels,
                float* __restrict__ scores) {
    const index_t row = global_thread();
    if (row >= n) return;
    if (is_forgotten == nullptr) scores[2 * row] = scores[2 * row + 1] = 0.0f;
    if (is_forgotten == nullptr || is_forgotten[labels[row]]) labels[row] = k;
}
