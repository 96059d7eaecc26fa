// Each row's float64 distance to the centre that its label names. LANES lanes own a row.
#include "rows.cuh"

// With `keep_lower`, a row keeps the distance it has if that is lower.
extern "C" __global__ void __launch_bounds__(256, 4)
    residuals(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t n, int d,
              const double* __restrict__ centers, const int* __restrict__ labels, int keep_lower,
              double* __restrict__ distances) {
    const index_t place = global_thread() / LANES, number = lesser(place, n - 1);
    const int lane = threadIdx.x % LANES;
    const Row row(rows, affine, number, d);
    const double* center = centers + static_cast<index_t>(labels[number]) * d;
    double total = 0.0;
#pragma unroll 4
    for (int column = lane; column < d; column += LANES)
        total += term(row[column] - center[column]);
    total = lane_sum<LANES>(total);
    if (lane != 0 || place >= n) return;
    if (!row.has_direction()) total = RIGHT_ANGLE;
    distances[number] = keep_lower ? lesser(total, distances[number]) : total;
}
