// After list_closer in choose_seeds.cu has read lower bounds from tensor cores, this replaces those
// that it listed by direct distances. A block owns a proposal, and a warp one target at a time.
#include "vectors.cuh"

// As the metric sees them, with no float64 unless that is REAL.
__device__ __forceinline__ Vector<real_t> real_columns(const Row& row, int column) {
    const Vector<row_t> stored = vector_at(row.values.values + column);
    Vector<real_t> seen;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
        const auto value = number(stored.values[i]);
        seen.values[i] = UNIT ? real_t(row.transformed(to_double(value))) : real_t(value);
    }
    return seen;
}

// `targets` names the rows, of which the first are the proposals.
extern "C" __global__ void __launch_bounds__(256, 3)
    measure_closer(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
                   const index_t* __restrict__ targets, const int* __restrict__ closer,
                   const int* __restrict__ lengths, index_t stride, float* __restrict__ table) {
    const Row proposal(rows, affine, targets[blockIdx.x], d);
    for (int i = threadIdx.x / WARP; i < lengths[blockIdx.x]; i += blockDim.x / WARP) {
        const int target = closer[blockIdx.x * stride + i];
        const Row row(rows, affine, targets[target], d);
        real_t distance = 0;
#pragma unroll 2
        for (int column = threadIdx.x % WARP * VECTOR; column < d; column += WARP * VECTOR) {
            const Vector<real_t> own = real_columns(row, column);
            const Vector<real_t> other = real_columns(proposal, column);
#pragma unroll
            for (int j = 0; j < VECTOR; ++j) distance += term(own.values[j] - other.values[j]);
        }
        distance = lane_sum(distance);
        if (threadIdx.x % WARP == 0)
            table[blockIdx.x * stride + target] = row.has_direction() ? distance : RIGHT_ANGLE;
    }
}
