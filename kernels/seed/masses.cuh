// Finds rows by their mass, through the prefix sum of sum_chunks in draw_rows.cu.
// blockIdx.y is the problem.
#ifndef GPUKM_MASSES_CUH
#define GPUKM_MASSES_CUH

#include "common.cuh"

constexpr int CHUNK_ROWS = 256;

// As `Block.draw` in backends/protocol.py defines it. A missing array counts as all ones.
struct Masses {
    const double *values, *weights, *mix;

    __device__ __forceinline__ double operator[](index_t row) const {
        const double value = values == nullptr ? 1.0 : values[row],
                     weight = weight_of(weights, row);
        if (mix == nullptr) return __dmul_rn(value, weight);
        const double mass = __dmul_rn(value + mix[2 * blockIdx.y], weight);
        return weight > 0.0 ? mass + mix[2 * blockIdx.y + 1] : 0.0;
    }
};

// The row at which a problem's running mass passes `target`. However the sums round, it is one with
// some mass, if any has.
__device__ __forceinline__ index_t row_at(double target, const Masses& masses, const double* prefix,
                                          index_t n) {
    const index_t chunks = (n + CHUNK_ROWS - 1) / CHUNK_ROWS;
    const double total = prefix[chunks];
    // The first chunk that ends past the target, or at the total.
    index_t low = 0, high = chunks - 1;
    while (low < high) {
        const index_t middle = (low + high) / 2;
        if (prefix[middle + 1] > target || prefix[middle + 1] == total) high = middle;
        else low = middle + 1;
    }
    const double remainder = target - prefix[low];
    const index_t end = blockIdx.y * n + lesser(n, (low + 1) * CHUNK_ROWS);
    index_t found = blockIdx.y * n + low * CHUNK_ROWS;
    double passed = 0.0;
    for (index_t row = found; row < end && passed <= remainder; ++row) {
        const double mass = masses[row];
        if (mass > 0.0) found = row;
        passed += mass;
    }
    return found;
}

#endif
