// Each row's float64 distance to the centre that its label names. `lanes` lanes own a row.
#include "vectors.cuh"

// With no `labels`, each `length` rows have a centre. With `keep_lower`, a row keeps the distance
// it has if that is lower.
extern "C" __global__ void __launch_bounds__(256, 3)
    residuals(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t n, int d,
              int lanes, const double* __restrict__ centers, const int* __restrict__ labels,
              index_t length, int keep_lower, double* __restrict__ distances) {
    const index_t slot = global_thread() >> (__ffs(lanes) - 1), index = lesser(slot, n - 1);
    const int lane = threadIdx.x & (lanes - 1);
    const Row row(rows, affine, index, d);
    const double* center = centers + (labels == nullptr ? index / length : labels[index]) * d;
    double total = 0.0;
#pragma unroll 2
    for (int column = lane * VECTOR; column < d; column += lanes * VECTOR) {
        const Vector<double> own = columns_of(row, column), other = vector_at(center + column);
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) total += term(own.values[i] - other.values[i]);
    }
    for (int step = lanes / 2; step > 0; step /= 2)
        total += __shfl_xor_sync(ALL_LANES, total, step);
    if (lane != 0 || slot >= n) return;
    if (!row.has_direction()) total = RIGHT_ANGLE;
    distances[index] = keep_lower ? lesser(total, distances[index]) : total;
}
