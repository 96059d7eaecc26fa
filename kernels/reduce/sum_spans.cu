// Weighted sums over equal spans of the rows sorted by label, so that no cluster's size unbalances
// the work. A thread owns one column of one span; column d is the weight.
//
// Span s writes its part of label l to line s + l of `partials`. Both only grow along the sorted
// order, so no two parts share a line.
#include "rows.cuh"

// `labels` and `order` cover n rows: the first ones, or those that `listed` names.
extern "C" __global__ void __launch_bounds__(256, 4)
    sum_spans(const row_t* __restrict__ rows, const double* __restrict__ affine,
              const double* __restrict__ weights, const index_t* __restrict__ listed, index_t n,
              int d, const int* __restrict__ labels, const index_t* __restrict__ order,
              const index_t* __restrict__ starts, int span_rows, double* __restrict__ partials,
              const index_t* halt) {
    if (halted(halt)) return;
    const index_t span = global_thread() / (d + 1);
    const int column = global_thread() % (d + 1);
    const index_t span_end = lesser(n, (span + 1) * span_rows);
    for (index_t place = span * span_rows; place < span_end;) {
        const int label = labels[order[place]];
        const index_t end = lesser(span_end, starts[label + 1]);
        double total = 0.0;
#pragma unroll 8
        for (; place < end; ++place) {
            const index_t number = listed == nullptr ? order[place] : listed[order[place]];
            const double value = column < d ? Row(rows, affine, number, d)[column] : 1.0;
            total += weights == nullptr ? value : weights[number] * value;
        }
        partials[(span + label) * (d + 1) + column] = total;
    }
}
