// Draws rows in proportion to their mass, through a prefix sum over chunks of rows.
// Run sum_chunks, prefix_sum, then draw_rows. blockIdx.y is the problem.
#include "seed/masses.cuh"

// A warp owns a chunk.
extern "C" __global__ void __launch_bounds__(256, 4)
    sum_chunks(const double* __restrict__ values, const double* __restrict__ weights,
               const double* __restrict__ mix, index_t n, double* __restrict__ chunk_totals) {
    const index_t chunk = global_thread() / WARP, chunks = (n + CHUNK_ROWS - 1) / CHUNK_ROWS;
    if (chunk >= chunks) return;
    const int lane = threadIdx.x % WARP;
    const Masses masses = {values, weights, mix};
    const index_t end = lesser(n, (chunk + 1) * CHUNK_ROWS);
    double total = 0.0;
#pragma unroll 2
    for (index_t row = chunk * CHUNK_ROWS + lane; row < end; row += WARP)
        total += masses[blockIdx.y * n + row];
    total = lane_sum(total);
    if (lane == 0) chunk_totals[blockIdx.y * chunks + chunk] = total;
}

// A thread owns a draw.
// With a `period`, `fractions` are that many jitters, as `Strata` in backends/state.py has them.
extern "C" __global__ void __launch_bounds__(64, 8)
    draw_rows(const double* __restrict__ values, const double* __restrict__ weights,
              const double* __restrict__ mix, index_t n, const double* __restrict__ prefix,
              const double* __restrict__ fractions, index_t fraction_stride, int period,
              index_t draws, index_t* __restrict__ drawn, double* __restrict__ stands_for) {
    const index_t draw = global_thread(), chunks = (n + CHUNK_ROWS - 1) / CHUNK_ROWS;
    if (draw >= draws) return;
    prefix += blockIdx.y * (chunks + 1);
    const double total = prefix[chunks];
    const index_t own = period > 0 ? draw % period : draw;
    double fraction = fractions[blockIdx.y * fraction_stride + own];
    if (period > 0) fraction = static_cast<double>(draw - own) / draws + (own + fraction) / draws;
    const Masses masses = {values, weights, mix};
    const index_t found = row_at(__dmul_rn(fraction, total), masses, prefix, n);
    drawn[blockIdx.y * draws + draw] = found;
    stands_for[blockIdx.y * draws + draw] =
        total / draws / fmax(masses[found], 1e-300) * weight_of(weights, found);
}
