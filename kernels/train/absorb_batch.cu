// Blends a batch's sums into the decaying sums behind each centre. A warp owns a cluster.
#include "train/tallies.cuh"

// `starts` is the prefix sum of the clusters' row counts. With `to_unit`, a mass is its sum's
// length.
extern "C" __global__ void __launch_bounds__(128, 6)
    absorb_batch(const double* __restrict__ sums, const index_t* __restrict__ starts,
                 index_t clusters, int d, double decay, double hartigan, int to_unit,
                 double* centers, double* tallies, float* __restrict__ factors) {
    const index_t cluster = global_thread() / WARP;
    if (cluster >= clusters) return;
    const double *sum = sums + cluster * (d + 1), *own = tallies + TALLIES * cluster;
    double* center = centers + cluster * d;
    const double kept = own[MASS] * decay, mass = kept + sum[d];
    double length = 1.0;
    if (sum[d] > 0.0) {
        length = write_center(center, d, to_unit, [&](int column) {
            return (kept * center[column] + sum[column]) / mass;
        });
    }
    __syncwarp();  // every lane has read the mass
    if (threadIdx.x % WARP != 0) return;
    const double rows = starts[cluster + 1] - starts[cluster];
    write_tallies(tallies, factors, cluster, mass * length, own[ONCE] * decay + rows,
                  own[TWICE] * decay * decay + rows, hartigan);
}
