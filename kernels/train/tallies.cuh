// What stands behind a centre in training. `Start` in backends/state.py describes it.
#ifndef GPUKM_TALLIES_CUH
#define GPUKM_TALLIES_CUH

#include "common.cuh"

enum { MASS, ONCE, TWICE, TALLIES };

// Also writes the factor of Hartigan's correction.
__device__ __forceinline__ void write_tallies(double* tallies, float* factors, index_t cluster,
                                              double mass, double once, double twice,
                                              double hartigan) {
    once = fmax(once, 1e-100);
    twice = fmax(twice, 1e-200);
    tallies[TALLIES * cluster + MASS] = mass;
    tallies[TALLIES * cluster + ONCE] = once;
    tallies[TALLIES * cluster + TWICE] = twice;
    factors[cluster] = once * once / (once * once + hartigan * twice);
}

// Writes `value(column)` to a centre, scaled to length 1 if `to_unit`, and returns the length that
// was divided out. The whole warp must call.
template <typename Value>
__device__ __forceinline__ double write_center(double* center, int d, bool to_unit, Value value) {
    double length = 1.0;
    if (to_unit) {
        length = 0.0;
#pragma unroll 2
        for (int column = threadIdx.x % WARP; column < d; column += WARP)
            length += value(column) * value(column);
        length = sqrt(lane_sum<WARP, 1>(length));
    }
#pragma unroll 2
    for (int column = threadIdx.x % WARP; length > 0.0 && column < d; column += WARP)
        center[column] = value(column) / length;
    return length;
}

#endif
