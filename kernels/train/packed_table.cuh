// The fp16 copy of centres in training. A centre's scores are scaled by its factor, and its bias is
// an estimate, not a bound. error_bounds.cuh says what a score is.
#ifndef GPUKM_PACKED_TABLE_CUH
#define GPUKM_PACKED_TABLE_CUH

#include "assign/error_bounds.cuh"

struct PackedTable {
    half_t* packed;
    float *biases, *factors;
    const double* origin;
    double scale;
    int d, width;

    // A null `center` loses to every real one. The whole warp must call. No rounding is left to the
    // compiler, since a fit must not depend on which kernel packed a centre.
    __device__ __forceinline__ void write(index_t slot, const double* center, float factor) const {
        constexpr float LARGEST = 32752.0f;  // half of fp16's range
        float length = 0.0f;
#pragma unroll 4
        for (int column = threadIdx.x % WARP; column < width; column += WARP) {
            float value = 0.0f;
            if (center != nullptr && column < d) value = (center[column] - origin[column]) * scale;
            length = fmaf(value, value, length);
            value = fminf(fmaxf(value, -LARGEST), LARGEST);
            packed[slot * width + column] = float_to_half(__fmul_rn(value, -2.0f * factor));
        }
        length = lane_sum(length);
        if (threadIdx.x % WARP != 0) return;
        biases[slot] = center == nullptr ? NEVER_NEAREST : fminf(length, UNBOUNDED) * factor;
        factors[slot] = center == nullptr ? 0.0f : factor;
    }
};

#endif
