// Weighted sums over equal spans of the entries sorted by label, so that no cluster's size
// unbalances the work. A thread owns one vector of one span at a time.
//
// Span s writes its part of label l to row s + l of `partials`. Both only grow along the sorted
// order, so no two parts share a row.
//
// CHANGES  1 if the entries are those of changes.cu: 2i adds row i, and 2i + 1 takes it away.
//          May be left out.
#include "vectors.cuh"

#ifndef CHANGES
#define CHANGES 0
#endif

// An entry is a row or, with `listed`, an index into that. With CHANGES, `peaks` follows the
// largest value that has left each cluster, as the bits of a float.
extern "C" __global__ void __launch_bounds__(256, 3)
    sum_spans(const row_t* __restrict__ rows, const double* __restrict__ affine,
              const double* __restrict__ weights, const index_t* __restrict__ listed, int d,
              const int* __restrict__ labels, int clusters, const index_t* __restrict__ order,
              const index_t* __restrict__ starts, int span_rows, double* __restrict__ partials,
              int* peaks, const index_t* halt) {
    if (halted(halt)) return;
    const int vectors = d / VECTOR;
    const index_t count = starts[clusters], spans = (count + span_rows - 1) / span_rows;
    for (index_t job = global_thread(); job < spans * vectors; job += grid_threads()) {
        const index_t span = job / vectors, span_end = lesser(count, (span + 1) * span_rows);
        const int column = job % vectors * VECTOR;
        for (index_t at = span * span_rows; at < span_end;) {
            const int label = labels[order[at]];
            const index_t end = lesser(span_end, starts[label + 1]);
            Vector<double> total = {};
            double total_weight = 0.0;
            float peak = 0.0f;
#pragma unroll 4
            for (; at < end; ++at) {
                const index_t entry = order[at];
                const index_t row = CHANGES ? entry / 2 : listed == nullptr ? entry : listed[entry];
                const double weight = CHANGES ? 1 - 2 * (entry & 1) : weight_of(weights, row);
                const Vector<double> own = columns_of(Row(rows, affine, row, d), column);
                total_weight += weight;
#pragma unroll
                for (int i = 0; i < VECTOR; ++i) {
                    total.values[i] += weight * own.values[i];
                    if (CHANGES && (entry & 1)) peak = fmaxf(peak, fabsf(own.values[i]));
                }
            }
            double* partial = partials + (span + label) * (d + 1);
#pragma unroll
            for (int i = 0; i < VECTOR; ++i) partial[column + i] = total.values[i];
            if (column == 0) partial[d] = total_weight;
            if (CHANGES && peak > 0.0f) atomicMax(peaks + label, __float_as_int(peak));
        }
    }
}
