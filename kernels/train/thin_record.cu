// Keeps a weighted sample of a batch's record; `_thinned` in kmeans/training.py gives the rule.
// Sum the scores by label into `usage`. Then run total_usage, entry_chances, the prefix sum of
// draw_rows.cu, and keep_entries.
#include "seed/masses.cuh"
#include "train/record.cuh"

// One block adds up each score over the clusters, and then counts the clusters with weight.
extern "C" __global__ void __launch_bounds__(512, 1)
    total_usage(const double* __restrict__ usage, index_t clusters, double* __restrict__ totals) {
    __shared__ double scratch[WARP];
#pragma unroll 1
    for (int field = 0; field < USAGES; ++field) {
        double total = 0.0;
#pragma unroll 4
        for (index_t cluster = threadIdx.x; cluster < clusters; cluster += blockDim.x) {
            const double* own = usage + USAGES * cluster;
            total += field < SCORES ? own[field] : own[WEIGHT] != 0.0;
        }
        total = block_sum(total, scratch);
        if (threadIdx.x == 0) totals[field] = total;
    }
}

// Each entry's chance of being among `size`. A thread owns an entry.
extern "C" __global__ void __launch_bounds__(256, 4)
    entry_chances(const int* __restrict__ labels, const double* __restrict__ scores, index_t n,
                  const double* __restrict__ usage, const double* __restrict__ totals, index_t size,
                  double* __restrict__ chances) {
    const index_t entry = global_thread();
    if (entry >= n) return;
    const double* own = scores + SCORES * entry;
    const double cluster_weight = usage[USAGES * static_cast<index_t>(labels[entry]) + WEIGHT];
    double share = own[WEIGHT] / fmax(cluster_weight * totals[SCORES], 1e-300);
#pragma unroll 1
    for (int field = 0; field < SCORES; ++field) share += own[field] / fmax(totals[field], 1e-300);
    chances[entry] = fmin(share * ((size - 1) / 4.0), 1.0);
}

// A thread owns a slot. Those past the sum of the chances are left blank, with the label `none`.
extern "C" __global__ void __launch_bounds__(128, 6)
    keep_entries(const index_t* __restrict__ rows, const int* __restrict__ labels,
                 const double* __restrict__ scores, index_t n, const double* __restrict__ chances,
                 const double* __restrict__ prefix, index_t size, int none,
                 index_t* __restrict__ kept_rows, int* __restrict__ kept_labels,
                 double* __restrict__ kept_scores) {
    const index_t slot = global_thread();
    if (slot >= size) return;
    const double target = slot + 0.5;
    const bool is_blank = target > prefix[(n + CHUNK_ROWS - 1) / CHUNK_ROWS];
    const index_t entry = is_blank ? 0 : row_at(target, {chances, nullptr, nullptr}, prefix, n);
    kept_rows[slot] = is_blank ? 0 : rows[entry];
    kept_labels[slot] = is_blank ? none : labels[entry];
#pragma unroll 1
    for (int field = 0; field < SCORES; ++field) {
        kept_scores[SCORES * slot + field] =
            is_blank ? 0.0 : scores[SCORES * entry + field] / chances[entry];
    }
}
