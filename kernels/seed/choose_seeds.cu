// Picks seeds from a round of proposals, one after another, with no help from the host.
// `Block.choose_seeds` in backends/protocol.py gives the rule.
//
// A block owns a problem. Its threads share out the proposals to test, then the evaluation sample
// to weigh, then both to update.
#include "common.cuh"

constexpr int THREADS = 512;
constexpr int WARPS = THREADS / WARP;

// The weight that `row` has in an ascending sample.
__device__ __forceinline__ double weight_in(const index_t* sample, const double* weights, int size,
                                            index_t row) {
    const auto first_from = [&](index_t key) {
        int low = 0;
        for (int high = size; low < high;) {
            const int middle = (low + high) / 2;
            if (sample[middle] < key) low = middle + 1;
            else high = middle;
        }
        return low;
    };
    const int first = first_from(row), copies = first_from(row + 1) - first;
    return copies > 0 ? copies * weights[first] : 0.0;
}

// `table` has each proposal's squared distances to the proposals, and then to the evaluation
// sample. With no `sample`, that is the first `sample_size` rows. `scratch` has room for a row of
// `table`, and for two more values a proposal.
extern "C" __global__ void __launch_bounds__(THREADS)
    choose_seeds(const double* __restrict__ table, const index_t* __restrict__ proposals, int count,
                 const index_t* __restrict__ sample, const double* __restrict__ sample_weights,
                 int sample_size, const double* __restrict__ row_distances,
                 const double* __restrict__ row_weights, const double* __restrict__ uniforms,
                 int wanted, int trials, double* scratch, index_t* __restrict__ seeds) {
    __shared__ unsigned passing[WARPS];
    __shared__ double partials[WARPS];
    const index_t problem = blockIdx.x, first_judge = problem * sample_size;
    const int targets = count + sample_size;
    double* nearest = scratch + problem * (targets + 2 * count);
    double *limits = nearest + targets, *lacking = limits + count;
    table += problem * count * targets;
    proposals += problem * count;
    seeds += problem * wanted;
    for (int own = threadIdx.x; own < count; own += THREADS) {
        const index_t row = proposals[own];
        const double weight = weight_of(row_weights, row);
        nearest[own] = row_distances[row];
        limits[own] = weight > 0.0 ? nearest[own] * uniforms[problem * count + own] : infinity();
        lacking[own] = sample == nullptr
                           ? 0.0
                           : weight - weight_in(sample + first_judge, sample_weights + first_judge,
                                                sample_size, row);
    }
    for (int judge = threadIdx.x; judge < sample_size; judge += THREADS) {
        const index_t index = first_judge + judge;
        nearest[count + judge] = row_distances[sample == nullptr ? index : sample[index]];
    }

    // Every thread follows the same path through this loop.
    int chosen = 0, position = 0, accepted = 0, best = 0;
    double best_potential = 0.0;
    while (chosen < wanted && position < count) {
        __syncthreads();  // `nearest` is up to date, and `passing` is free
        const int window = position, own = window + threadIdx.x;
        const unsigned votes = __ballot_sync(ALL_LANES, own < count && nearest[own] > limits[own]);
        if (threadIdx.x % WARP == 0) passing[threadIdx.x / WARP] = votes;
        __syncthreads();

        position = window + THREADS;
        for (int warp = 0; warp < WARPS && accepted < trials; ++warp) {
            for (unsigned left = passing[warp]; left != 0 && accepted < trials; left &= left - 1) {
                const int proposal = window + warp * WARP + __ffs(left) - 1;
                double potential = 0.0;
                if (trials > 1) {
                    const double* distances = table + static_cast<index_t>(proposal) * targets;
                    if (threadIdx.x == 0) potential = -lacking[proposal] * nearest[proposal];
#pragma unroll 4
                    for (int target = count + threadIdx.x; target < targets; target += THREADS) {
                        potential += weight_of(sample_weights, first_judge + target - count) *
                                     lesser(nearest[target], distances[target]);
                    }
                    potential = block_sum(potential, partials);
                }
                if (accepted == 0 || potential < best_potential) {
                    best = proposal;
                    best_potential = potential;
                }
                if (++accepted == trials) position = proposal + 1;
            }
        }
        if (accepted < trials) continue;

        const double* distances = table + static_cast<index_t>(best) * targets;
        for (int target = threadIdx.x; target < targets; target += THREADS)
            nearest[target] = lesser(nearest[target], distances[target]);
        if (threadIdx.x == 0) seeds[chosen] = proposals[best];
        ++chosen;
        accepted = 0;
    }
    for (int spare = chosen + threadIdx.x; spare < wanted; spare += THREADS) seeds[spare] = -1;
}
