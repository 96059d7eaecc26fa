// The offset and factor that give each row length 1. A thread owns a row, and adds its columns in
// order, so that the result matches backends/metric.py bit for bit.
#include "rows.cuh"

extern "C" __global__ void __launch_bounds__(128, 6)
    unit_affine(const row_t* __restrict__ rows, index_t n, int d, int subtracts_mean,
                double* __restrict__ affine) {
    const index_t number = global_thread();
    if (number >= n) return;
    const Row row(rows, nullptr, number, d);
    double offset = 0.0, squares = 0.0;
    if (subtracts_mean) {
        for (int column = 0; column < d; ++column) offset += row[column] - row[0];
        offset = row[0] + offset / d;
    }
    for (int column = 0; column < d; ++column) {
        const double value = row[column] - offset;
        squares = __dadd_rn(squares, __dmul_rn(value, value));
    }
    affine[2 * number] = offset;
    affine[2 * number + 1] = squares > 0.0 ? 1.0 / sqrt(squares) : 0.0;
}
