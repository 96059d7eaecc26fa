// The bookkeeping of a training step. `Record` in backends/state.py describes `rows`, `labels` and
// `scores`. A thread owns an entry of the batch, and blockIdx.y is the problem.
#include "train/batches.cuh"
#include "train/record.cuh"

extern "C" __global__ void __launch_bounds__(256, 4)
    list_batch(const int* __restrict__ offsets, index_t count, int batches, int run, int step,
               index_t n, const double* __restrict__ weights, index_t* __restrict__ listed,
               double* __restrict__ batch_weights) {
    if (global_thread() >= count) return;
    const index_t entry = blockIdx.y * count + global_thread();
    const index_t own = batch_row(offsets, batches, run, step, global_thread());
    const index_t row = listed[entry] = blockIdx.y * n + lesser(own, n - 1);
    batch_weights[entry] = own < n ? weight_of(weights, row) : 0.0;
}

// Records each entry's result. With `pair_groups` it has PROBES of them to merge, whose labels are
// slots of packed centres, and the groups' counters are cleared for the next step.
//
// With `member_counts`, it also lists the entries by cluster and segment, in no fixed order.
extern "C" __global__ void __launch_bounds__(256, 4)
    keep_scores(index_t count, int k, const index_t* __restrict__ listed,
                const double* __restrict__ batch_weights, const int* __restrict__ found_labels,
                const double* __restrict__ found_scores, const int* __restrict__ pair_groups,
                const int* __restrict__ slot_centers, int groups, int* __restrict__ pair_counts,
                const float* __restrict__ factors, double unit, int* __restrict__ batch_labels,
                int segment_entries, int segments, int* member_counts, int* __restrict__ members,
                index_t* __restrict__ rows, int* __restrict__ labels, double* __restrict__ scores) {
#pragma unroll 1
    for (index_t group = global_thread(); group < groups; group += grid_threads())
        pair_counts[group * COUNTER_STRIDE] = 0;
    if (global_thread() >= count) return;
    const index_t entry = blockIdx.y * count + global_thread();
    double* own = scores + SCORES * entry;
    const double weight = own[WEIGHT] = batch_weights[entry];
    rows[entry] = listed[entry];
    if (!(weight > 0.0)) {
        batch_labels[entry] = labels[entry] = gridDim.y * k;
        own[ERROR] = own[GAP] = 0.0;
        return;
    }
    const int probes = pair_groups == nullptr ? 1 : PROBES;
    double best = infinity(), second = infinity();
    int label = found_labels[entry * probes];
#pragma unroll 2
    for (index_t pair = entry * probes; pair < (entry + 1) * probes; ++pair) {
        if (pair_groups != nullptr && pair_groups[pair] < 0) continue;
        const double score = found_scores[2 * pair];
        second = lesser(lesser(second, found_scores[2 * pair + 1]), greater(best, score));
        if (score < best) {
            best = score;
            label = found_labels[pair];
        }
    }
    label = pair_groups == nullptr ? blockIdx.y * k + label : slot_centers[label];
    batch_labels[entry] = labels[entry] = label;
    own[ERROR] = greater(best, 0.0) / fmax(factors[label], 1e-6f) * unit * weight;
    own[GAP] = fmin((second - best) * unit, 1e230) * weight;
    if (member_counts == nullptr) return;
    const int segment = static_cast<int>(global_thread()) / segment_entries;
    const index_t list = static_cast<index_t>(label) * segments + segment;
    const int rank = atomicAdd(member_counts + list, 1);
    if (rank < LISTED_MEMBERS) members[list * LISTED_MEMBERS + rank] = entry;
}
