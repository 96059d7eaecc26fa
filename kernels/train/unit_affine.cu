// The offset and factor that give each row length 1. A thread owns a row, and adds its columns in
// order, so that the result matches backends/metric.py bit for bit.
#include "vectors.cuh"

constexpr double SHORTEST_SQUARES = 0x1p-600;
constexpr double MAGNIFICATION = 0x1p600;
constexpr double LARGEST_DOUBLE = 0x1.fffffffffffffp1023;

extern "C" __global__ void __launch_bounds__(128, 6)
    unit_affine(const row_t* __restrict__ rows, index_t n, int d, int subtracts_mean,
                double* __restrict__ affine) {
    const index_t index = global_thread();
    if (index >= n) return;
    const Row row(rows, nullptr, index, d);
    const auto sum_of = [&](auto term_of) {
        double total = 0.0;
#pragma unroll 2
        for (int column = 0; column < d; column += VECTOR) {
            const Vector<double> own = columns_of(row, column);
#pragma unroll
            for (int i = 0; i < VECTOR; ++i) total = __dadd_rn(total, term_of(own.values[i]));
        }
        return total;
    };
    const double first = row[0];
    const double offset =
        subtracts_mean ? first + sum_of([&](double value) { return value - first; }) / d : 0.0;
    const auto squares_at = [&](double scale) {
        return sum_of([&](double value) {
            const double scaled = __dmul_rn(value - offset, scale);
            return __dmul_rn(scaled, scaled);
        });
    };
    double scale = 1.0, squares = squares_at(scale);
    if (squares < SHORTEST_SQUARES) squares = squares_at(scale = MAGNIFICATION);
    affine[2 * index] = offset;
    affine[2 * index + 1] = squares > 0.0 ? fmin(scale / sqrt(squares), LARGEST_DOUBLE) : 0.0;
}
