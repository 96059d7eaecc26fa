// Keeps Lloyd's sums up to date from the rows that changed cluster.
// Run list_changes, the sort, sum_spans and add_partials, and then check_drift.
#include "common.cuh"

// Rounding is relative to the largest value that a sum has held. Up to this ratio, it stays far
// below that of a float32 centre.
constexpr double MOST_CANCELLATION = 0x1p12;

// Entry 2i is the cluster that row i joins and 2i + 1 the one that it leaves, or else -1. `earlier`
// holds each row's last label plus one. A thread owns a row.
extern "C" __global__ void __launch_bounds__(256, 4)
    list_changes(const int* __restrict__ labels, index_t n, int* __restrict__ earlier,
                 int* __restrict__ entries, const index_t* halt) {
    const index_t row = global_thread();
    if (halted(halt) || row >= n) return;
    const int now = labels[row], before = earlier[row] - 1;
    entries[2 * row] = now == before ? -1 : now;
    entries[2 * row + 1] = now == before ? -1 : before;
    if (now != before) earlier[row] = now + 1;
}

// A sum that far larger rows have left halts the run as an empty cluster does, and the host then
// sums every row. A warp owns a cluster.
extern "C" __global__ void __launch_bounds__(256, 4)
    check_drift(const double* __restrict__ sums, int k, int d, const int* __restrict__ peaks,
                index_t* found_empty, const index_t* halt) {
    const index_t cluster = global_thread() / WARP;
    if (halted(halt) || cluster >= k) return;
    const double least = __int_as_float(peaks[cluster]) / MOST_CANCELLATION;
    for (int first = 0; first < d; first += WARP) {
        const int column = lesser(first + static_cast<int>(threadIdx.x) % WARP, d - 1);
        if (__any_sync(ALL_LANES, fabs(sums[cluster * (d + 1) + column]) >= least)) return;
    }
    if (threadIdx.x % WARP == 0) *found_empty = 1;
}
