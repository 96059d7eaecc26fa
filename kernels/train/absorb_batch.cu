// Updates of the whole table of centres in training. A warp owns a centre.
#include "train/packed_table.cuh"
#include "train/tallies.cuh"

// Packs the centre that `slot_centers` names for each of the first `named` slots. With no such
// list, each problem's k centres take `padded_k` slots. With no `center_factors`, all are 1.
extern "C" __global__ void __launch_bounds__(128, 6)
    pack_table(const double* __restrict__ centers, const float* __restrict__ center_factors, int d,
               const int* __restrict__ slot_centers, int named, int k, int padded_k, index_t slots,
               const double* __restrict__ origin, double scale, int width,
               half_t* __restrict__ packed, float* __restrict__ biases,
               float* __restrict__ packed_factors) {
    const unsigned slot = global_warp();
    if (slot >= slots) return;
    int center = slot % padded_k < k ? static_cast<int>(slot / padded_k * k + slot % padded_k) : -1;
    if (slot_centers != nullptr) center = slot < named ? slot_centers[slot] : -1;
    const float factor = center < 0 || center_factors == nullptr ? 1.0f : center_factors[center];
    const PackedTable table = {packed, biases, packed_factors, origin, scale, d, width};
    table.write(slot, center < 0 ? nullptr : centers + static_cast<index_t>(center) * d, factor);
}

// Blends a batch's sums into the decaying sums behind each centre.
//
// `starts` is the prefix sum of the clusters' row counts, or null for one row each. With
// `to_unit`, a mass is its sum's length.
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
    const double rows = starts == nullptr ? 1 : starts[cluster + 1] - starts[cluster];
    write_tallies(tallies, factors, cluster, mass * length, own[ONCE] * decay + rows,
                  own[TWICE] * decay * decay + rows, hartigan);
}
