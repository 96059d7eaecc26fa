// What the tensor-core filters know of a packed vector besides its values.
//
// For a row x and a centre c,
//     score = floor(x) + floor(c) + packed(x) . packed(c)
// is at most their squared distance, and score + slack(x) + slack(c) is at least that distance.
// docs/numerics.md derives this. Centres are packed with a multiple of -2, rows with 1.
#ifndef GPUKM_MARGINS_CUH
#define GPUKM_MARGINS_CUH

#include "rows.cuh"

constexpr double FAR_OUTSIDE = 1e24;  // squared lengths beyond this get no useful bound
constexpr float UNBOUNDED = 1e30f;    // their slack is above this
constexpr float NEVER_NEAREST = 1e38f;

__device__ __forceinline__ void write_margins(double length, double error, double scale,
                                              bool has_direction, float& floor, float& slack) {
    error += 0x1p-20;
    if (!has_direction) error += 4 * RIGHT_ANGLE * scale * scale;
    const bool is_bounded = length < FAR_OUTSIDE && error < 1e29;
    floor = is_bounded ? static_cast<float>(length - error) : -UNBOUNDED;
    slack = is_bounded ? static_cast<float>(2 * error) : 2 * UNBOUNDED;
}

#endif
