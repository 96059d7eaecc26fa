// Copies rows: those that `listed` names, or else the first. A thread owns one vector.
#include "vectors.cuh"

// As the metric sees them, into whichever of `narrow` and `wide` is given.
extern "C" __global__ void __launch_bounds__(256, 4)
    take_rows(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
              const index_t* __restrict__ listed, index_t count, float* __restrict__ narrow,
              double* __restrict__ wide) {
    const index_t cell = global_thread() * VECTOR, index = cell / d;
    if (index >= count) return;
    const Row row(rows, affine, listed == nullptr ? index : listed[index], d);
    const Vector<double> seen = columns_of(row, cell - index * d);
    if (wide != nullptr) {
        *reinterpret_cast<Vector<double>*>(wide + cell) = seen;
        return;
    }
    Vector<float> rounded;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) rounded.values[i] = double_to_float(seen.values[i]);
    *reinterpret_cast<Vector<float>*>(narrow + cell) = rounded;
}

// As they are stored, to the rows that `places` names, or else to the first.
extern "C" __global__ void __launch_bounds__(256, 4)
    copy_rows(const row_t* __restrict__ rows, int d, const index_t* __restrict__ listed,
              index_t count, const index_t* __restrict__ places, row_t* __restrict__ copied) {
    const index_t cell = global_thread() * VECTOR, index = cell / d;
    if (index >= count) return;
    const index_t column = cell - index * d, place = places == nullptr ? index : places[index];
    *reinterpret_cast<Vector<row_t>*>(copied + place * d + column) =
        vector_at(rows + listed[index] * d + column);
}
