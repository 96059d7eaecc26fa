// A weighted sample of each chosen cluster's rows; `CenterTable.weigh_moves` in
// backends/protocol.py gives the rule. A warp owns a cluster, and walks its entries of the record
// in sorted order.
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(128, 6)
    sample_members(const index_t* __restrict__ clusters, int count,
                   const index_t* __restrict__ order, const index_t* __restrict__ starts,
                   const index_t* __restrict__ rows, const double* __restrict__ scores, int size,
                   double phase, index_t* __restrict__ members,
                   double* __restrict__ member_weights) {
    const index_t set = global_thread() / WARP;
    if (set >= count) return;
    const int lane = threadIdx.x % WARP;
    const index_t cluster = clusters[set], begin = starts[cluster], end = starts[cluster + 1];
    double error = 0.0, total_weight = 0.0;
    for (index_t place = begin + lane; place < end; place += WARP) {
        error += scores[3 * order[place]];
        total_weight += scores[3 * order[place] + 2];
    }
    error = fmax(lane_sum(error), 1e-300);
    total_weight = fmax(lane_sum(total_weight), 1e-300);

    double passed = phase;
    int taken = 0;
    for (index_t first = begin; first < end; first += WARP) {
        const index_t entry = order[lesser(first + lane, end - 1)];
        const double weight = scores[3 * entry + 2];
        double chance =
            fmin(1.0, (size / 2 - 1) * (weight / total_weight + scores[3 * entry] / error));
        if (end - begin <= size) chance = 1.0;
        if (first + lane >= end) chance = 0.0;
        const double reached = passed + lane_prefix(chance);
        const bool is_drawn =
            chance == 1.0 || (chance > 0.0 && floor(reached) > floor(reached - chance));
        const unsigned drawn = __ballot_sync(ALL_LANES, is_drawn);
        const int slot = taken + __popc(drawn & ((1u << lane) - 1));
        if (is_drawn && slot < size) {
            members[set * size + slot] = rows[entry];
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
