// As pack.cu, for the int8 filter: each vector is rounded to multiples of a step of its own.
// A warp owns a vector; a lane, two adjacent columns at a time.
#include "assign/margins.cuh"

constexpr double BALANCE = 0x1p-7;      // about the relative size of an int8 rounding residual
constexpr double LARGEST_VALUE = 1e12;  // keeps the product of two steps finite

// `width` counts pairs of columns. `steps` receives each step times `multiple`. Clears
// *crowded_count.
extern "C" __global__ void __launch_bounds__(256, 4)
    pack_int8(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t count,
              index_t padded_count, int d, int width, const double* __restrict__ origin,
              double scale, float multiple, half_t* __restrict__ packed, float* __restrict__ floors,
              float* __restrict__ slacks, float* __restrict__ steps, index_t* crowded_count,
              const index_t* halt) {
    const index_t vector = global_thread() / WARP;
    if (halted(halt) || vector >= padded_count) return;
    if (global_thread() == 0 && crowded_count != nullptr) *crowded_count = 0;
    const int lane = threadIdx.x % WARP;
    const bool is_padding = vector >= count;
    const Row row(rows, affine, lesser(vector, count - 1), d);
    auto value_at = [&](int column) {
        return column < d && !is_padding ? (row[column] - origin[column]) * scale : 0.0;
    };

    double lowest = 0.0;
    int unused = 0;
    for (int column = lane; column < d; column += WARP)
        lowest = fmin(lowest, -fabs(value_at(column)));
    warp_nearest(lowest, unused);
    const float step = static_cast<float>(fmin(fmax(-lowest, 0x1p-40), LARGEST_VALUE) / 127);

    double length = 0.0, rounded_length = 0.0, residual = 0.0;  // all squared
    for (int pair = lane; pair < width; pair += WARP) {
        unsigned bits = 0;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const double value = value_at(2 * pair + half);
            const int level =
                __float2int_rn(fminf(fmaxf(static_cast<float>(value) / step, -127.0f), 127.0f));
            const double rounded = static_cast<double>(step) * level;
            bits |= (level & 0xffu) << 8 * half;
            length += value * value;
            rounded_length += rounded * rounded;
            residual += (value - rounded) * (value - rounded);
        }
        packed[vector * width + pair] = bits;
    }
    length = lane_sum(length);
    rounded_length = lane_sum(rounded_length);
    residual = lane_sum(residual);
    if (lane != 0) return;

    steps[vector] = step * multiple;
    const double error = 1.01 * (residual / BALANCE + fmax(length, rounded_length) * BALANCE);
    write_margins(length, error, scale, row.has_direction(), floors[vector], slacks[vector]);
    if (is_padding) {
        floors[vector] = NEVER_NEAREST;
        slacks[vector] = 0.0f;
    }
}
