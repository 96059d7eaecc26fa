// Blends a batch's sums into the decaying sums behind each centre. A warp owns a cluster.
#include "common.cuh"

// `counts` holds each cluster's row count decayed once, then twice over. Their ratio is the number
// of rows that the centre is worth, which sets its factor. With `to_unit`, a mass is its sum's
// length.
extern "C" __global__ void __launch_bounds__(128, 6)
    absorb_batch(const double* __restrict__ sums, const index_t* __restrict__ starts, int k, int d,
                 double decay, double joining, int to_unit, double* __restrict__ centers,
                 double* __restrict__ masses, double* __restrict__ counts,
                 float* __restrict__ factors) {
    const index_t cluster = global_thread() / WARP;
    if (cluster >= k) return;
    const int lane = threadIdx.x % WARP;
    const double* sum = sums + cluster * (d + 1);
    double* center = centers + cluster * d;
    const double kept = masses[cluster] * decay;
    double mass = kept + sum[d];
    const auto blended = [&](int column) { return (kept * center[column] + sum[column]) / mass; };

    double length = 1.0;
    if (sum[d] > 0.0 && to_unit) {
        length = 0.0;
        for (int column = lane; column < d; column += WARP)
            length += blended(column) * blended(column);
        length = sqrt(lane_sum(length));
    }
    if (sum[d] > 0.0 && length > 0.0) {
        for (int column = lane; column < d; column += WARP)
            center[column] = blended(column) / length;
    }
    __syncwarp();  // every lane has read the mass
    if (lane != 0) return;
    const double rows = sum[d] > 0.0 ? starts[cluster + 1] - starts[cluster] : 0;
    const double once = fmax(counts[2 * cluster] * decay + rows, 1e-100);
    const double twice = fmax(counts[2 * cluster + 1] * decay * decay + rows, 1e-200);
    masses[cluster] = mass * length;
    counts[2 * cluster] = once;
    counts[2 * cluster + 1] = twice;
    factors[cluster] = once * once / (once * once + joining * twice);
}
