// The offset and factor that give each row length 1. A thread owns a row, and adds its columns in
// order, so that the result matches backends/metric.py bit for bit.
#include "rows.cuh"

constexpr double SHORTEST_SQUARES = 0x1p-600;
constexpr double MAGNIFICATION = 0x1p600;
constexpr double LARGEST_DOUBLE = 0x1.fffffffffffffp1023;

extern "C" __global__ void __launch_bounds__(128, 6)
    unit_affine(const row_t* __restrict__ rows, index_t n, int d, int subtracts_mean,
                double* __restrict__ affine) {
    const index_t number = global_thread();
    if (number >= n) return;
    const Row row(rows, nullptr, number, d);
    double offset = 0.0;
    if (subtracts_mean) {
        for (int column = 0; column < d; ++column) offset += row[column] - row[0];
        offset = row[0] + offset / d;
    }
    const auto squares_at = [&](double scale) {
        double squares = 0.0;
        for (int column = 0; column < d; ++column) {
            const double value = __dmul_rn(row[column] - offset, scale);
            squares = __dadd_rn(squares, __dmul_rn(value, value));
        }
        return squares;
    };
    double scale = 1.0, squares = squares_at(scale);
    if (squares < SHORTEST_SQUARES) squares = squares_at(scale = MAGNIFICATION);
    affine[2 * number] = offset;
    affine[2 * number + 1] = squares > 0.0 ? fmin(scale / sqrt(squares), LARGEST_DOUBLE) : 0.0;
}
