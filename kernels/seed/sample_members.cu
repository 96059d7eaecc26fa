// A weighted sample of each chosen cluster's rows; `Trainer.sample` in backends/protocol.py gives
// the rule. A warp owns a cluster, and walks its rows in sorted order.
#include "common.cuh"

// `usage` has each cluster's error, utility and weight.
extern "C" __global__ void __launch_bounds__(128, 6)
    sample_members(const index_t* __restrict__ clusters, int count,
                   const index_t* __restrict__ order, const index_t* __restrict__ starts,
                   const float* __restrict__ scores, const double* __restrict__ weights,
                   const double* __restrict__ usage, int size, double phase,
                   index_t* __restrict__ members, double* __restrict__ member_weights) {
    const index_t set = global_thread() / WARP;
    if (set >= count) return;
    const int lane = threadIdx.x % WARP;
    const index_t cluster = clusters[set], begin = starts[cluster], end = starts[cluster + 1];
    const double error = fmax(usage[3 * cluster], 1e-300),
                 total_weight = fmax(usage[3 * cluster + 2], 1e-300);

    double passed = phase;
    int taken = 0;
    for (index_t first = begin; first < end; first += WARP) {
        const index_t row = order[lesser(first + lane, end - 1)];
        const double weight = weights == nullptr ? 1.0 : weights[row];
        double chance = fmin(
            1.0, (size - 2) / 2.0 * (weight / total_weight + weight * scores[2 * row] / error));
        if (end - begin <= size) chance = 1.0;
        if (first + lane >= end) chance = 0.0;
        const double reached = passed + lane_prefix(chance);
        const bool is_drawn =
            chance == 1.0 || (chance > 0.0 && floor(reached) > floor(reached - chance));
        const unsigned drawn = __ballot_sync(ALL_LANES, is_drawn);
        const int slot = taken + __popc(drawn & ((1u << lane) - 1));
        if (is_drawn && slot < size) {
            members[set * size + slot] = row;
            member_weights[set * size + slot] = weight / chance;
        }
        taken += __popc(drawn);
        passed = __shfl_sync(ALL_LANES, reached, WARP - 1);
    }
    for (int slot = taken + lane; slot < size; slot += WARP) {
        members[set * size + slot] = 0;
        member_weights[set * size + slot] = 0.0;
    }
}
