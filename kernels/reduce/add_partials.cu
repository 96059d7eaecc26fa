// Adds up each cluster's partial sums in a fixed order.
// A block owns 32 columns of one cluster; a warp, every eighth partial.
#include "common.cuh"

constexpr int WARPS = 8;

// Partials lie as sum_spans.cu writes them or, with no `starts`, as `layers` whole sets of sums for
// each problem. Sets a problem's `found_empty`, if given, when one of its k clusters has no weight.
extern "C" __global__ void __launch_bounds__(WARPS* WARP)
    add_partials(const double* __restrict__ partials, const index_t* __restrict__ starts,
                 int span_rows, int layers, int k, int d, double* __restrict__ sums,
                 index_t* found_empty, const index_t* halt) {
    __shared__ double warp_totals[WARPS][WARP];
    if (halted(halt)) return;
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const int groups = d / WARP + 1;
    const index_t label = blockIdx.x / groups;
    const int column = blockIdx.x % groups * WARP + lane;

    index_t first = label / k * layers * k + label % k, count = layers, stride = k;
    if (starts != nullptr) {
        const index_t begin = starts[label], end = starts[label + 1];
        first = label + begin / span_rows;
        count = end > begin ? (end - 1) / span_rows - begin / span_rows + 1 : 0;
        stride = 1;
    }
    double total = 0.0;
    if (column <= d) {
#pragma unroll 4
        for (index_t i = warp; i < count; i += WARPS)
            total += partials[(first + i * stride) * (d + 1) + column];
    }
    warp_totals[warp][lane] = total;
    __syncthreads();
    if (warp != 0 || column > d) return;
    for (int other = 1; other < WARPS; ++other) total += warp_totals[other][lane];
    sums[label * (d + 1) + column] = total;
    if (column == d && total == 0.0 && found_empty != nullptr) found_empty[label / k] = 1;
}
