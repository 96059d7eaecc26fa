// Draws rows in proportion to weight x value, through a prefix sum over chunks of rows.
// Run sum_chunks, prefix_sum, then draw_rows. A missing array counts as all ones.
#include "common.cuh"

constexpr int CHUNK_ROWS = 256;

__device__ __forceinline__ double mass(const double* values, const double* weights, index_t row) {
    return __dmul_rn(values == nullptr ? 1.0 : values[row],
                     weights == nullptr ? 1.0 : weights[row]);
}

// A warp owns a chunk.
extern "C" __global__ void __launch_bounds__(256, 4)
    sum_chunks(const double* __restrict__ values, const double* __restrict__ weights, index_t n,
               double* __restrict__ chunk_totals) {
    const index_t chunk = global_thread() / WARP;
    if (chunk * CHUNK_ROWS >= n) return;
    const int lane = threadIdx.x % WARP;
    const index_t end = lesser(n, (chunk + 1) * CHUNK_ROWS);
    double total = 0.0;
    for (index_t row = chunk * CHUNK_ROWS + lane; row < end; row += WARP)
        total += mass(values, weights, row);
    total = lane_sum(total);
    if (lane == 0) chunk_totals[chunk] = total;
}

// A thread owns a draw. However the sums round, it lands on a row with some mass.
extern "C" __global__ void __launch_bounds__(64)
    draw_rows(const double* __restrict__ values, const double* __restrict__ weights, index_t n,
              const double* __restrict__ prefix, const double* __restrict__ uniforms, int draws,
              index_t* __restrict__ drawn, double* __restrict__ drawn_values) {
    const index_t draw = global_thread();
    if (draw >= draws) return;
    const index_t chunks = (n + CHUNK_ROWS - 1) / CHUNK_ROWS;
    const double total = prefix[chunks], target = __dmul_rn(uniforms[draw], total);

    index_t low = 0,
            high = chunks - 1;  // the first chunk that ends past the target, or at the total
    while (low < high) {
        const index_t middle = (low + high) / 2;
        if (prefix[middle + 1] > target || prefix[middle + 1] == total) high = middle;
        else low = middle + 1;
    }
    const double remainder = target - prefix[low];
    double passed = 0.0;
    index_t found = low * CHUNK_ROWS;
    for (index_t row = found; row < lesser(n, (low + 1) * CHUNK_ROWS) && passed <= remainder;
         ++row) {
        const double row_mass = mass(values, weights, row);
        if (row_mass > 0.0) found = row;
        passed += row_mass;
    }
    drawn[draw] = found;
    drawn_values[draw] = values == nullptr ? 1.0 : values[found];
}
