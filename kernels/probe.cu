// The smallest proof that a card compiles, launches and copies: one warp adds up some numbers.
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(WARP)
    probe(const double* __restrict__ values, double* __restrict__ total) {
    const double sum = lane_sum(values[threadIdx.x]);
    if (threadIdx.x == 0) *total = sum;
}
