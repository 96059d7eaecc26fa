// As pack.cu, for the int8 filter: each vector is rounded to multiples of a step of its own.
#include "assign/packing.cuh"

constexpr double BALANCE = 0x1p-7;     // about the relative size of an int8 rounding residual
constexpr float LARGEST_VALUE = 1e12;  // keeps the product of two steps finite

// `width` counts pairs of columns. `steps` receives each step times `multiple`. Clears
// *crowded_count.
extern "C" __global__ void __launch_bounds__(256, 3)
    pack_int8(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t count,
              index_t padded_count, int d, int width, const double* __restrict__ origin,
              const float* __restrict__ narrow_origin, double scale, float multiple,
              half_t* __restrict__ packed, float* __restrict__ biases,
              float* __restrict__ error_bounds, float* __restrict__ steps, index_t* crowded_count,
              const index_t* halt) {
    if (halted(halt)) return;
    if (global_thread() == 0 && crowded_count != nullptr) *crowded_count = 0;
    const index_t vector = global_thread() / PACK_LANES;
    const int lane = threadIdx.x % PACK_LANES, columns = vector < padded_count ? 2 * width : 0;
    const bool is_padding = vector >= count;
    const Row row(rows, affine, lesser(vector, count - 1), d);
    const CenteredRow centered(row, is_padding ? 0 : d, origin, narrow_origin, scale);

    float largest = 0x1p-40f;
    for (int first = lane * PACK_COLUMNS; first < columns; first += PACK_STRIDE) {
        const Columns<float> values = centered.read(first);
#pragma unroll
        for (float value : values.values) largest = fmaxf(largest, fabsf(value));
    }
#pragma unroll
    for (int flip = PACK_LANES / 2; flip > 0; flip /= 2)
        largest = fmaxf(largest, __shfl_xor_sync(ALL_LANES, largest, flip));
    const float step = fminf(largest, LARGEST_VALUE) / 127, inverse = 1 / step;

    float length = 0.0f, rounded_length = 0.0f, residual = 0.0f;  // all squared
    for (int first = lane * PACK_COLUMNS; first < columns; first += PACK_STRIDE) {
        const Columns<float> values = centered.read(first);
        Columns<int8> levels;
#pragma unroll
        for (int i = 0; i < PACK_COLUMNS; ++i) {
            const float value = values.values[i];
            const float level = rintf(fminf(fmaxf(value * inverse, -127.0f), 127.0f));
            const float lost = fmaf(-step, level, value);
            levels.values[i] = static_cast<int>(level);
            length += value * value;
            rounded_length += (step * level) * (step * level);
            residual += lost * lost;
        }
        *reinterpret_cast<Columns<int8>*>(packed + vector * width + first / 2) = levels;
    }
    length = lane_sum<PACK_LANES>(length);
    rounded_length = lane_sum<PACK_LANES>(rounded_length);
    residual = lane_sum<PACK_LANES>(residual);
    if (lane != 0 || vector >= padded_count) return;

    steps[vector] = step * multiple;
    const double error = 1.01 * (residual / BALANCE + fmaxf(length, rounded_length) * BALANCE);
    write_bounds(length, error + centered.rounding_error(length), scale, row.has_direction(),
                 biases[vector], error_bounds[vector]);
    if (is_padding) {
        biases[vector] = NEVER_NEAREST;
        error_bounds[vector] = 0.0f;
    }
}
