// Centres, scales and rounds vectors to fp16 for the tensor-core filter.
// packing.cuh says what a lane owns, and error_bounds.cuh what else a vector gets.
#include "assign/packing.cuh"

constexpr float LARGEST_PACKED = 32752.0f;   // half of fp16's range, leaving room for the multiple
constexpr float SMALLEST_PACKED = 0x1p-14f;  // fp16's smallest normal number

// Packs `count` vectors of each problem, or those that `listed` names: *listed_count of them, if
// that is given. Places past the last, up to `padded_count`, and places listed as negative, get a
// vector that loses to every real one.
//
// For training, `factors` scales each centre's scores, and takes the place of its error bound.
extern "C" __global__ void __launch_bounds__(256, 3)
    pack(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t count,
         index_t padded_count, int d, int width, const index_t* __restrict__ listed,
         const index_t* __restrict__ listed_count, const double* __restrict__ origin,
         const float* __restrict__ narrow_origin, double scale, float multiple,
         const float* __restrict__ factors, half_t* __restrict__ packed, float* __restrict__ biases,
         float* __restrict__ error_bounds, const index_t* halt) {
    if (halted(halt)) return;
    const index_t vector = global_thread() / PACK_LANES;
    const index_t present = listed_count == nullptr ? count : *listed_count;
    if (present < 0) return;
    const int lane = threadIdx.x % PACK_LANES;
    const index_t source = vector >= present ? -1 : listed == nullptr ? vector : listed[vector];
    const bool is_padding = source < 0;
    const Row row(rows, affine, blockIdx.y * count + greater(source, index_t(0)), d);
    const CenteredRow centered(row, is_padding ? 0 : d, origin, narrow_origin, scale);
    const index_t place = blockIdx.y * padded_count + vector;
    const float factor =
        factors == nullptr || is_padding ? 1.0f : factors[blockIdx.y * count + source];

    float length = 0.0f, residual = 0.0f;  // both squared
    const int own_width = vector < padded_count ? width : 0;
    for (int first = lane * PACK_COLUMNS; first < own_width; first += PACK_STRIDE) {
        const Columns<float> values = centered.read(first);
        Columns<half_t> halves;
#pragma unroll
        for (int i = 0; i < PACK_COLUMNS; ++i) {
            const float value = values.values[i];
            float rounded = fminf(fmaxf(value, -LARGEST_PACKED), LARGEST_PACKED);
            rounded =
                fabsf(rounded) < SMALLEST_PACKED ? 0.0f : half_to_float(float_to_half(rounded));
            halves.values[i] = float_to_half(rounded * multiple * factor);
            length += value * value;
            residual += (value - rounded) * (value - rounded);
        }
        *reinterpret_cast<Columns<half_t>*>(packed + place * width + first) = halves;
    }
    length = lane_sum<PACK_LANES>(length);
    residual = lane_sum<PACK_LANES>(residual);
    if (lane != 0 || vector >= padded_count) return;

    if (is_padding || factors != nullptr) {  // training wants an estimate, not a bound
        biases[place] = is_padding ? NEVER_NEAREST : fminf(length, UNBOUNDED) * factor;
        error_bounds[place] = is_padding ? 0.0f : factor;
        return;
    }
    const double error = half_error(length, residual, width) + centered.rounding_error(length);
    write_bounds(length, error, scale, row.has_direction(), biases[place], error_bounds[place]);
}
