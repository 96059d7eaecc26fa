// What the tensor-core filters know of a packed vector besides its values.
//
// Each has a bias, which is its squared length less an allowance for error, and an error bound,
// which is twice that allowance. For a row x and a centre c,
//     score = bias(x) + bias(c) + packed(x) . packed(c)
// is at most their squared distance, and adding both error bounds makes it at least that.
// docs/numerics.md derives this. Centres are packed with a multiple of -2, rows with 1.
#ifndef GPUKM_ERROR_BOUNDS_CUH
#define GPUKM_ERROR_BOUNDS_CUH

#include "rows.cuh"

constexpr double FAR_OUTSIDE = 1e24;  // squared lengths beyond this get no useful bound
constexpr float UNBOUNDED = 1e30f;    // their error bound is above this
constexpr float NEVER_NEAREST = 1e38f;

// The fp16 filter's error bound, from a vector's squared length and squared rounding residual.
__device__ __forceinline__ double half_error(double length, double residual, int width) {
    const double balance = 0x1p-12;  // about the relative size of a residual
    const double accumulation = (width + 64) * 0x1.2p-22;
    return (residual / balance + length * (balance + accumulation)) * (1.01 + 4 * accumulation);
}

// A distance that a whole warp adds up, so within direct_threshold of the exact one.
__device__ __forceinline__ double shared_distance(const Row& row, const double* center, int d) {
    double distance = 0.0;
#pragma unroll 4
    for (int column = threadIdx.x % WARP; column < d; column += WARP)
        distance += term(row[column] - center[column]);
    return lane_sum<WARP, 1>(distance);
}

__device__ __forceinline__ void write_bounds(double length, double error, double scale,
                                             bool has_direction, float& bias, float& error_bound) {
    error += 0x1p-20;
    if (!has_direction) error += 4 * RIGHT_ANGLE * scale * scale;
    const bool is_bounded = length < FAR_OUTSIDE && error < 1e29;
    bias = is_bounded ? static_cast<float>(length - error) : -UNBOUNDED;
    error_bound = is_bounded ? static_cast<float>(2 * error) : 2 * UNBOUNDED;
}

#endif
