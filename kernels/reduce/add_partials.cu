// Adds up each cluster's partial sums in a fixed order. A block owns THREADS / `ways` adjacent
// cells of the result, and a thread every `ways`-th partial of one cell.
#include "common.cuh"

constexpr int THREADS = 256;

// Partials lie as sum_spans.cu writes them or, with no `starts`, as `layers` whole sets of sums for
// each problem. With `is_change`, they are added to what `sums` holds. Sets a problem's
// `found_empty`, if given, when one of its k clusters has no weight.
extern "C" __global__ void __launch_bounds__(THREADS)
    add_partials(const double* __restrict__ partials, const index_t* __restrict__ starts,
                 int span_rows, int layers, int ways, index_t clusters, int k, int d, int is_change,
                 double* __restrict__ sums, index_t* found_empty, const index_t* halt) {
    __shared__ double totals[THREADS];
    if (halted(halt)) return;
    const int block_cells = THREADS / ways, way = threadIdx.x / block_cells;
    const index_t cell = static_cast<index_t>(blockIdx.x) * block_cells + threadIdx.x % block_cells;
    const int label = cell / (d + 1), column = cell - static_cast<index_t>(label) * (d + 1);

    double total = 0.0;
    if (label < clusters) {
        index_t first = static_cast<index_t>(label / k) * layers * k + label % k, count = layers,
                stride = k;
        if (starts != nullptr) {
            const index_t begin = starts[label], end = starts[label + 1];
            first = label + begin / span_rows;
            count = end > begin ? (end - 1) / span_rows - begin / span_rows + 1 : 0;
            stride = 1;
        }
#pragma unroll 4
        for (index_t i = way; i < count; i += ways)
            total += partials[(first + i * stride) * (d + 1) + column];
    }
    totals[threadIdx.x] = total;
    __syncthreads();
    if (way != 0 || label >= clusters) return;
#pragma unroll 1
    for (int other = 1; other < ways; ++other) total += totals[other * block_cells + threadIdx.x];
    if (is_change) total += sums[cell];
    sums[cell] = total;
    if (column == d && total == 0.0 && found_empty != nullptr) found_empty[label / k] = 1;
}
