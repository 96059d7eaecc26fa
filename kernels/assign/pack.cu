// Centres, scales and rounds vectors to fp16 for the tensor-core filter. A warp owns a vector.
// margins.cuh says what else a vector gets.
#include "assign/margins.cuh"

constexpr double BALANCE = 0x1p-12;          // about the relative size of an fp16 rounding residual
constexpr float LARGEST_PACKED = 32752.0f;   // half of fp16's range, leaving room for the multiple
constexpr float SMALLEST_PACKED = 0x1p-14f;  // fp16's smallest normal number

// Packs `count` vectors of each problem, or those that `listed` names: *listed_count of them, if
// that is given. Places past the last, up to `padded_count`, and places listed as negative, get a
// vector that loses to every real one.
//
// For training, `factors` scales each centre's scores, and takes the place of its slack.
extern "C" __global__ void __launch_bounds__(256, 4)
    pack(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t count,
         index_t padded_count, int d, int width, const index_t* __restrict__ listed,
         const index_t* __restrict__ listed_count, const double* __restrict__ origin, double scale,
         float multiple, const float* __restrict__ factors, half_t* __restrict__ packed,
         float* __restrict__ floors, float* __restrict__ slacks, const index_t* halt) {
    if (halted(halt)) return;
    const index_t vector = global_thread() / WARP;
    const index_t present = listed_count == nullptr ? count : *listed_count;
    if (vector >= padded_count || present < 0) return;
    const int lane = threadIdx.x % WARP;
    const index_t source = vector >= present ? -1 : listed == nullptr ? vector : listed[vector];
    const bool is_padding = source < 0;
    const Row row(rows, affine, blockIdx.y * count + greater(source, index_t(0)), d);
    const index_t place = blockIdx.y * padded_count + vector;
    const float factor =
        factors == nullptr || is_padding ? 1.0f : factors[blockIdx.y * count + source];

    double length = 0.0, residual = 0.0;  // both squared
#pragma unroll 4
    for (int column = lane; column < width; column += WARP) {
        const double value =
            column < d && !is_padding ? (row[column] - origin[column]) * scale : 0.0;
        float rounded = fminf(fmaxf(static_cast<float>(value), -LARGEST_PACKED), LARGEST_PACKED);
        rounded = fabsf(rounded) < SMALLEST_PACKED ? 0.0f : half_to_float(float_to_half(rounded));
        packed[place * width + column] = float_to_half(rounded * multiple * factor);
        length += value * value;
        residual += (value - rounded) * (value - rounded);
    }
    length = lane_sum(length);
    residual = lane_sum(residual);
    if (lane != 0) return;

    if (is_padding || factors != nullptr) {  // training wants an estimate, not a bound
        floors[place] =
            is_padding ? NEVER_NEAREST : static_cast<float>(fmin(length, 1e30)) * factor;
        slacks[place] = is_padding ? 0.0f : factor;
        return;
    }
    const double accumulation = (width + 64) * 0x1.2p-22;
    const double error =
        (residual / BALANCE + length * (BALANCE + accumulation)) * (1.01 + 4 * accumulation);
    write_margins(length, error, scale, row.has_direction(), floors[place], slacks[place]);
}
