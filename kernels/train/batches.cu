// The bookkeeping of mini-batch training: which rows a batch has, and what each row scored.
// `Record` in backends/state.py describes `rows`, `labels` and `scores`. A thread owns an entry of
// the record, and blockIdx.y is the problem.
#include "common.cuh"

enum { ERROR, GAP, WEIGHT, SCORES };

// `Batches.rows` in backends/state.py. With `groups`, it also finds the group of each last label.
extern "C" __global__ void __launch_bounds__(256, 4)
    list_batch(const int* __restrict__ offsets, index_t count, int batches, index_t run,
               index_t step, index_t n, const double* __restrict__ weights,
               const int* __restrict__ labels, const int* __restrict__ groups,
               index_t* __restrict__ listed, int* __restrict__ last_groups,
               index_t* __restrict__ rows, double* __restrict__ scores) {
    if (global_thread() >= count) return;
    const index_t entry = blockIdx.y * count + global_thread(), stretch = global_thread() / run;
    const index_t own =
        (stretch * batches + (offsets[stretch] + step) % batches) * run + global_thread() % run;
    const index_t row = rows[entry] = listed[entry] = blockIdx.y * n + lesser(own, n - 1);
    scores[SCORES * entry + WEIGHT] = own < n ? weight_of(weights, row) : 0.0;
    if (groups != nullptr) last_groups[entry] = groups[labels[entry]];
}

// Merges each entry's `probes` results. `slot_centers` turns packed centres' slots into labels.
extern "C" __global__ void __launch_bounds__(256, 4)
    keep_scores(index_t count, int probes, int k, const int* __restrict__ found_labels,
                const double* __restrict__ found_scores, const index_t* __restrict__ slot_centers,
                const float* __restrict__ factors, double unit, int* __restrict__ batch_labels,
                int* __restrict__ labels, double* __restrict__ scores) {
    if (global_thread() >= count) return;
    const index_t entry = blockIdx.y * count + global_thread();
    double* own = scores + SCORES * entry;
    if (!(own[WEIGHT] > 0.0)) {
        batch_labels[entry] = labels[entry] = gridDim.y * k;
        own[ERROR] = own[GAP] = 0.0;
        return;
    }
    double best = infinity(), second = infinity();
    int label = found_labels[entry * probes];
    for (index_t pair = entry * probes; pair < (entry + 1) * probes; ++pair) {
        const double score = found_scores[2 * pair];
        second = lesser(lesser(second, found_scores[2 * pair + 1]), greater(best, score));
        if (score < best) {
            best = score;
            label = found_labels[pair];
        }
    }
    label = slot_centers == nullptr ? blockIdx.y * k + label : slot_centers[label];
    batch_labels[entry] = labels[entry] = label;
    own[ERROR] = greater(best, 0.0) / fmax(factors[label], 1e-6f) * unit * own[WEIGHT];
    own[GAP] = fmin((second - best) * unit, 1e230) * own[WEIGHT];
}
