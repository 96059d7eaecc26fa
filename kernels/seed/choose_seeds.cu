// Picks seeds from a batch of proposals, one after another, with no help from the host.
// One block. Its threads share out the proposals to test, then the targets to weigh and update.
//
// Targets are the proposals followed by the witnesses; `table` holds the squared distance from each
// proposal to each target. `Potential.choose` in backends/protocol.py gives the rule.
#include "common.cuh"

constexpr int THREADS = 512;
constexpr int WARPS = THREADS / WARP;

extern "C" __global__ void __launch_bounds__(THREADS)
    choose_seeds(const double* __restrict__ table, const index_t* __restrict__ targets,
                 int proposals, int target_count, const double* __restrict__ row_distances,
                 const double* __restrict__ thresholds, const double* __restrict__ witness_weights,
                 int wanted, int trials, double* nearest, index_t* __restrict__ seeds) {
    __shared__ unsigned passing[WARPS];
    __shared__ double scratch[WARPS];
    for (int target = threadIdx.x; target < target_count; target += THREADS) {
        nearest[target] = row_distances[targets[target]];
    }

    // Every thread follows the same path through this loop.
    int chosen = 0, position = 0, accepted = 0, best = 0;
    double best_potential = 0.0;
    while (chosen < wanted && position < proposals) {
        __syncthreads();  // `nearest` is up to date, and `passing` is free
        const int window = position, own = window + threadIdx.x;
        const unsigned votes =
            __ballot_sync(ALL_LANES, own < proposals && nearest[own] > thresholds[own]);
        if (threadIdx.x % WARP == 0) passing[threadIdx.x / WARP] = votes;
        __syncthreads();

        position = window + THREADS;
        for (int warp = 0; warp < WARPS && accepted < trials; ++warp) {
            for (unsigned left = passing[warp]; left != 0 && accepted < trials; left &= left - 1) {
                const int proposal = window + warp * WARP + __ffs(left) - 1;
                double potential = 0.0;
                if (trials > 1) {
                    const double* distances = table + static_cast<index_t>(proposal) * target_count;
#pragma unroll 4
                    for (int target = proposals + threadIdx.x; target < target_count;
                         target += THREADS) {
                        potential += witness_weights[target - proposals] *
                                     lesser(nearest[target], distances[target]);
                    }
                    potential = block_sum(potential, scratch);
                }
                if (accepted == 0 || potential < best_potential) {
                    best = proposal;
                    best_potential = potential;
                }
                if (++accepted == trials) position = proposal + 1;
            }
        }
        if (accepted < trials) continue;

        const double* distances = table + static_cast<index_t>(best) * target_count;
        for (int target = threadIdx.x; target < target_count; target += THREADS) {
            nearest[target] = lesser(nearest[target], distances[target]);
        }
        if (threadIdx.x == 0) seeds[chosen] = targets[best];
        ++chosen;
        accepted = 0;
    }
    for (int spare = chosen + threadIdx.x; spare < wanted; spare += THREADS) seeds[spare] = -1;
}
