// Picks seeds by greedy trials: gather_targets, list_closer, then choose_seeds. seeds.cuh says
// more.
#include "seed/seeds.cuh"

// Each target's D^2 and, if `targets` is given, its row. With no `sample`, that is all
// `sample_size` rows of a problem. A thread owns a target; blockIdx.y is the problem.
extern "C" __global__ void __launch_bounds__(256, 4)
    gather_targets(const index_t* __restrict__ proposals, int count,
                   const index_t* __restrict__ sample, int sample_size,
                   const double* __restrict__ row_distances, double* __restrict__ nearest,
                   index_t* __restrict__ targets) {
    const index_t target = global_thread(), problem = blockIdx.y;
    if (target >= count + sample_size) return;
    index_t row = problem * sample_size + target - count;
    if (target < count) row = proposals[problem * count + target];
    else if (sample != nullptr) row = sample[row];
    nearest[problem * (count + sample_size) + target] = row_distances[row];
    if (targets != nullptr) targets[problem * (count + sample_size) + target] = row;
}

// Lists the targets that each proposal is closer to than any seed is. The table may have lower
// bounds, times `scale`, for measure_closer.cu. A warp owns a proposal; blockIdx.y is the problem.
extern "C" __global__ void __launch_bounds__(128, 8)
    list_closer(const out_t* __restrict__ table, index_t stride, double scale, int count,
                int targets, const double* __restrict__ nearest, int* __restrict__ closer,
                int* __restrict__ lengths) {
    const int lane = threadIdx.x % WARP;
    if (global_thread() / WARP >= count) return;
    const index_t own = static_cast<index_t>(blockIdx.y) * count + global_thread() / WARP;
    nearest += static_cast<index_t>(blockIdx.y) * targets;
    int length = 0;
#pragma unroll 4
    for (int first = 0; first < targets; first += WARP) {
        const int target = lesser(first + lane, targets - 1);
        const bool is_closer = table[own * stride + target] < nearest[target] * scale;
        const unsigned bits = __ballot_sync(ALL_LANES, is_closer && first + lane < targets);
        if (bits >> lane & 1)
            closer[own * stride + length + __popc(bits & ((1u << lane) - 1))] = target;
        length += __popc(bits);
    }
    if (lane == 0) lengths[own] = length;
}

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

// A block owns a problem. Its warps weigh a seed's trials side by side. `scratch` has room for two
// values a proposal.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    choose_seeds(const out_t* __restrict__ table, index_t stride, const int* __restrict__ closer,
                 const int* __restrict__ lengths, const index_t* __restrict__ proposals, int count,
                 const index_t* __restrict__ sample, const double* __restrict__ sample_weights,
                 int sample_size, const double* __restrict__ row_distances,
                 const double* __restrict__ row_weights, const double* __restrict__ uniforms,
                 int trials, double* nearest, double* scratch, int wanted, index_t* fresh, int k,
                 const index_t* firsts, index_t* seeds, index_t* counts) {
    __shared__ unsigned passing[WARPS];
    __shared__ double keys[WARPS];
    __shared__ int indices[WARPS];
    const index_t first = static_cast<index_t>(blockIdx.x) * count;
    const index_t first_judge = static_cast<index_t>(blockIdx.x) * sample_size;
    const int targets = count + sample_size, lane = threadIdx.x % WARP;
    double *limits = scratch + 2 * first, *lacking = limits + count;
    nearest += static_cast<index_t>(blockIdx.x) * targets;
    fresh += static_cast<index_t>(blockIdx.x) * wanted;
    for (int own = threadIdx.x; own < count; own += THREADS) {
        const index_t row = proposals[first + own];
        limits[own] = limit_of(row, row_distances, row_weights, uniforms[first + own]);
        lacking[own] = sample == nullptr
                           ? 0.0
                           : weight_of(row_weights, row) - weight_in(sample + first_judge,
                                                                     sample_weights + first_judge,
                                                                     sample_size, row);
    }

    // What a proposal would save. The whole warp must call.
    const auto gain_of = [&](int proposal) {
        const index_t start = (first + proposal) * stride;
        double gain = lane == 0 ? lacking[proposal] * nearest[proposal] : 0.0;
#pragma unroll 4
        for (int i = lane; i < lengths[first + proposal]; i += WARP) {
            const int target = closer[start + i];
            if (target >= count) {
                gain += weight_of(sample_weights, first_judge + target - count) *
                        greater(nearest[target] - table[start + target], 0.0);
            }
        }
        return lane_sum(gain);
    };

    // Every thread follows the same path through this loop.
    int chosen = 0, position = 0, accepted = 0, best = count;
    double best_gain = -infinity();
    while (chosen < wanted && position < count) {
        __syncthreads();  // `nearest` is up to date, and `passing` is free
        const int window = position, own = window + threadIdx.x;
        const unsigned votes = __ballot_sync(ALL_LANES, own < count && nearest[own] > limits[own]);
        if (lane == 0) passing[threadIdx.x / WARP] = votes;
        __syncthreads();

        position = window + THREADS;
        for (int warp = 0; warp < WARPS && accepted < trials; ++warp) {
            for (unsigned left = passing[warp]; left != 0 && accepted < trials; left &= left - 1) {
                const int proposal = window + warp * WARP + __ffs(left) - 1;
                if (accepted % WARPS == threadIdx.x / WARP) {
                    const double gain = gain_of(proposal);
                    if (gain > best_gain) best = proposal;
                    best_gain = greater(best_gain, gain);
                }
                if (++accepted == trials) position = proposal + 1;
            }
        }
        if (accepted < trials) continue;

        best = block_lowest(-best_gain, best, keys, indices);
        const index_t start = (first + best) * stride;
        for (int i = threadIdx.x; i < lengths[first + best]; i += THREADS) {
            const int target = closer[start + i];
            nearest[target] = lesser<double>(nearest[target], table[start + target]);
        }
        if (threadIdx.x == 0) fresh[chosen] = proposals[first + best];
        ++chosen;
        accepted = 0;
        best_gain = -infinity();
    }
    conclude(chosen, wanted, fresh, k, firsts, seeds, counts);
}
