// For few rows: sums by label in one launch, with no sort. A warp owns 32 columns of one cluster
// and reads every label; column d is the weight.
#include "rows.cuh"

// Sets a problem's `found_empty`, if given, when one of its k clusters has no weight.
extern "C" __global__ void __launch_bounds__(128, 8)
    scan_and_sum(const row_t* __restrict__ rows, const double* __restrict__ affine,
                 const double* __restrict__ weights, int n, int d, const int* __restrict__ labels,
                 int clusters, int k, double* __restrict__ sums, index_t* found_empty,
                 const index_t* halt) {
    const int lane = threadIdx.x % WARP, groups = d / WARP + 1;
    const int cluster = global_warp() / groups;
    if (halted(halt) || cluster >= clusters) return;
    const int column = global_warp() % groups * WARP + lane;
    double total = 0.0;
#pragma unroll 4
    for (int first = 0; first < n; first += WARP) {
        unsigned members =
            __ballot_sync(ALL_LANES, first + lane < n && labels[first + lane] == cluster);
#pragma unroll 1
        for (; members != 0; members &= members - 1) {
            const int index = first + __ffs(members) - 1;
            total += weight_of(weights, index) *
                     (column < d ? Row(rows, affine, index, d)[column] : 1.0);
        }
    }
    if (column <= d) sums[static_cast<index_t>(cluster) * (d + 1) + column] = total;
    if (column == d && total == 0.0 && found_empty != nullptr) found_empty[cluster / k] = 1;
}
