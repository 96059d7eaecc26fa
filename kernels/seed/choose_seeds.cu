// Picks seeds from a round of proposals, with no help from the host.
// `Block.choose_seeds` in backends/protocol.py gives the rule.
//
// Seeds must be picked in order, by one block a problem. So a first kernel, on the whole card,
// reduces the table of distances to the few entries that can matter: mark_conflicts for
// accept_seeds if there is one trial, and otherwise list_closer for choose_seeds.
//
// `table` has each proposal's squared distances to the proposals, and then to the evaluation
// sample. Those are its targets.
//
// OUT  the table's element type
#include "common.cuh"

typedef float float32;
typedef double float64;
typedef OUT out_t;

constexpr int THREADS = 512;
constexpr int WARPS = THREADS / WARP;

// A proposal is accepted while its D^2 is above this.
__device__ __forceinline__ double limit_of(index_t row, const double* row_distances,
                                           const double* row_weights, double uniform) {
    return weight_of(row_weights, row) > 0.0 ? row_distances[row] * uniform : infinity();
}

// Appends a problem's `fresh` seeds to the `counts` that it has of its k `seeds`, and pads them
// with copies of its first. With no `seeds`, it only pads them, with -1. The whole block must call.
__device__ __forceinline__ void conclude(int chosen, int wanted, index_t* fresh, int k,
                                         const index_t* firsts, index_t* seeds, index_t* counts) {
    const index_t have = seeds == nullptr ? 0 : counts[blockIdx.x];
    __syncthreads();  // `fresh` is written, and the count is read
    if (seeds != nullptr) {
        seeds += static_cast<index_t>(blockIdx.x) * k;
        chosen = lesser<index_t>(chosen, k - have);
        for (int i = threadIdx.x; i < chosen; i += THREADS) seeds[have + i] = fresh[i];
        if (threadIdx.x == 0) counts[blockIdx.x] = have + chosen;
    }
    for (int spare = chosen + threadIdx.x; spare < wanted; spare += THREADS)
        fresh[spare] = seeds == nullptr ? -1 : firsts[blockIdx.x];
}

// Bit i of a proposal's word w says whether proposal 32w + i would reject it as a seed. Its own bit
// says whether it is rejected already. A warp owns a proposal; blockIdx.y is the problem.
extern "C" __global__ void __launch_bounds__(256, 4)
    mark_conflicts(const out_t* __restrict__ table, const index_t* __restrict__ proposals,
                   int count, const double* __restrict__ row_distances,
                   const double* __restrict__ row_weights, const double* __restrict__ uniforms,
                   int* __restrict__ conflicts) {
    const int own = global_thread() / WARP, lane = threadIdx.x % WARP;
    if (own >= count) return;
    const index_t first = static_cast<index_t>(blockIdx.y) * count, row = proposals[first + own];
    const double limit = limit_of(row, row_distances, row_weights, uniforms[first + own]);
    table += (first + own) * count;
    conflicts += first * ((count + WARP - 1) / WARP) + own;
#pragma unroll 4
    for (int word = 0; word <= own / WARP; ++word) {
        const int other = word * WARP + lane;
        const double distance = other < own ? table[other] : row_distances[row];
        const unsigned bits = __ballot_sync(ALL_LANES, other <= own && !(distance > limit));
        if (lane == 0) conflicts[static_cast<index_t>(word) * count] = bits;
    }
}

// A block owns a problem, and settles THREADS proposals at a time, one warp after another. Its
// shared memory has a bit for each proposal.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    accept_seeds(const int* __restrict__ conflicts, const index_t* __restrict__ proposals,
                 int count, int wanted, index_t* fresh, int k, const index_t* firsts,
                 index_t* seeds, index_t* counts) {
    unsigned* accepted = reinterpret_cast<unsigned*>(dynamic_shared_memory());
    const int lane = threadIdx.x % WARP, words = (count + WARP - 1) / WARP;
    conflicts += static_cast<index_t>(blockIdx.x) * words * count;
    proposals += static_cast<index_t>(blockIdx.x) * count;
    fresh += static_cast<index_t>(blockIdx.x) * wanted;
    int chosen = 0;
    for (int first = 0; first < count && chosen < wanted; first += THREADS) {
        const int own = first + threadIdx.x, own_word = own / WARP;
        const auto bits_in = [&](int word) -> unsigned {
            return own < count ? conflicts[static_cast<index_t>(word) * count + own] : ~0u;
        };
        const unsigned near = bits_in(own_word);
        unsigned rejecting = near & 1u << lane;
#pragma unroll 8
        for (int word = 0; word < first / WARP; ++word) rejecting |= bits_in(word) & accepted[word];
        for (int word = first / WARP; word < lesser(first / WARP + WARPS, words); ++word) {
            const unsigned bits = own_word > word ? bits_in(word) : 0;
            if (own_word == word) {
                unsigned standing = __ballot_sync(ALL_LANES, rejecting == 0);
                for (int turn = 0; turn < WARP; ++turn) {
                    const bool falls = lane > turn && (near & standing & 1u << turn) != 0;
                    standing &= ~__ballot_sync(ALL_LANES, falls);
                }
                const int slot = chosen + __popc(standing & ((1u << lane) - 1));
                if ((standing >> lane & 1) && slot < wanted) fresh[slot] = proposals[own];
                if (lane == 0) accepted[word] = standing;
            }
            __syncthreads();
            rejecting |= bits & accepted[word];
            chosen += __popc(accepted[word]);
        }
    }
    conclude(lesser(chosen, wanted), wanted, fresh, k, firsts, seeds, counts);
}

// Each target's D^2. With no `sample`, that is all `sample_size` rows of a problem. A thread owns a
// target; blockIdx.y is the problem.
extern "C" __global__ void __launch_bounds__(256, 4)
    gather_targets(const index_t* __restrict__ proposals, int count,
                   const index_t* __restrict__ sample, int sample_size,
                   const double* __restrict__ row_distances, double* __restrict__ nearest) {
    const index_t target = global_thread(), problem = blockIdx.y;
    if (target >= count + sample_size) return;
    index_t row = problem * sample_size + target - count;
    if (target < count) row = proposals[problem * count + target];
    else if (sample != nullptr) row = sample[row];
    nearest[problem * (count + sample_size) + target] = row_distances[row];
}

// Lists the targets that each proposal is closer to than any seed is. A warp owns a proposal;
// blockIdx.y is the problem.
extern "C" __global__ void __launch_bounds__(128, 8)
    list_closer(const out_t* __restrict__ table, int count, int targets,
                const double* __restrict__ nearest, int* __restrict__ closer,
                int* __restrict__ lengths) {
    const int lane = threadIdx.x % WARP;
    if (global_thread() / WARP >= count) return;
    const index_t own = static_cast<index_t>(blockIdx.y) * count + global_thread() / WARP;
    nearest += static_cast<index_t>(blockIdx.y) * targets;
    int length = 0;
#pragma unroll 8
    for (int first = 0; first < targets; first += WARP) {
        const int target = lesser(first + lane, targets - 1);
        const bool is_closer = table[own * targets + target] < nearest[target];
        const unsigned bits = __ballot_sync(ALL_LANES, is_closer && first + lane < targets);
        if (bits >> lane & 1)
            closer[own * targets + length + __popc(bits & ((1u << lane) - 1))] = target;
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
    choose_seeds(const out_t* __restrict__ table, const int* __restrict__ closer,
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
        const index_t start = (first + proposal) * targets;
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
        const index_t start = (first + best) * targets;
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
