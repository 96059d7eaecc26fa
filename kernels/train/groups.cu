// Keeps the groups of the two-level search, so that the host never needs to see them.
// A group's centres take whole tiles of slots in the packed table, in the order of their indices.
#include "train/batches.cuh"

constexpr int THREADS = 256;
constexpr int WARPS = THREADS / WARP;
constexpr int TILE_CENTERS = 128;

// Calls visit(centre, rank) for the centres of this block's group in this warp's part of all k, and
// returns their number.
template <typename Visit>
__device__ __forceinline__ int walk_group(const int* center_groups, int k, Visit visit) {
    const int lane = threadIdx.x % WARP, part = (k + WARPS - 1) / WARPS;
    const int begin = threadIdx.x / WARP * part, end = lesser(k, begin + part);
    int count = 0;
#pragma unroll 4
    for (int first = begin; first < end; first += WARP) {
        const bool is_own = first + lane < end && center_groups[first + lane] == blockIdx.x;
        const unsigned own = __ballot_sync(ALL_LANES, is_own);
        if (is_own) visit(first + lane, count + __popc(own & ((1u << lane) - 1)));
        count += __popc(own);
    }
    return count;
}

// A block owns a group. `live` receives its index, or -1 if it is empty.
extern "C" __global__ void __launch_bounds__(THREADS)
    count_groups(const int* __restrict__ center_groups, int k, int* __restrict__ sizes,
                 int* __restrict__ live) {
    __shared__ int scratch[WARPS];
    const int count = walk_group(center_groups, k, [](int, int) {});
    const int size = block_sum(threadIdx.x % WARP == 0 ? count : 0, scratch);
    if (threadIdx.x != 0) return;
    sizes[blockIdx.x] = size;
    live[blockIdx.x] = size > 0 ? static_cast<int>(blockIdx.x) : -1;
}

// A block owns a group. Slots with no centre, up to all `slots`, get -1.
extern "C" __global__ void __launch_bounds__(THREADS)
    lay_out_groups(const int* __restrict__ center_groups, int k, const int* __restrict__ sizes,
                   int slots, int* __restrict__ slot_starts, int* __restrict__ slot_centers,
                   int* __restrict__ center_slots) {
    __shared__ int scratch[WARPS];
    const auto padded = [&](int group) {
        return (sizes[group] + TILE_CENTERS - 1) / TILE_CENTERS * TILE_CENTERS;
    };
    int start = 0;
#pragma unroll 1
    for (int group = threadIdx.x; group < blockIdx.x; group += THREADS) start += padded(group);
    start = block_sum(start, scratch);
    const int end = start + padded(blockIdx.x);
    if (threadIdx.x == 0) slot_starts[blockIdx.x + 1] = end;
    if (global_thread() == 0) slot_starts[0] = 0;
#pragma unroll 1
    for (int slot = start + sizes[blockIdx.x] + threadIdx.x;
         slot < (blockIdx.x == gridDim.x - 1 ? slots : end); slot += THREADS)
        slot_centers[slot] = -1;

    const int count = walk_group(center_groups, k, [](int, int) {});
    start += block_prefix(threadIdx.x % WARP == 0 ? count : 0, scratch) - count;
    walk_group(center_groups, k, [&](int center, int rank) {
        slot_centers[start + rank] = center;
        center_slots[center] = start + rank;
    });
}

// Moves each coarse centroid that has centres to their mean. A thread owns a value.
extern "C" __global__ void __launch_bounds__(THREADS)
    move_centroids(const double* __restrict__ sums, int groups, int d,
                   double* __restrict__ centroids) {
    const index_t group = global_thread() / d;
    if (group >= groups) return;
    const double* sum = sums + group * (d + 1);
    if (sum[d] > 0.0) centroids[global_thread()] = sum[global_thread() - group * d] / sum[d];
}

// Sorts the pairs of choose_groups.cu by group. Each block works out where the groups start for
// itself, in shared memory, which saves a launch.
extern "C" __global__ void __launch_bounds__(THREADS)
    sort_pairs(const int* __restrict__ pair_groups, const int* __restrict__ pair_ranks, int pairs,
               const int* __restrict__ pair_counts, int groups, int* __restrict__ pair_starts,
               int* __restrict__ order) {
    __shared__ int scratch[WARPS];
    int* starts = reinterpret_cast<int*>(dynamic_shared_memory());
    const int run = (groups + THREADS - 1) / THREADS;
    const int begin = threadIdx.x * run, end = lesser(begin + run, groups);
    int own = 0;
#pragma unroll 1
    for (int group = begin; group < end; ++group) own += pair_counts[group * COUNTER_STRIDE];
    int passed = block_prefix(own, scratch) - own;
#pragma unroll 1
    for (int group = begin; group < end; ++group) {
        starts[group] = passed;
        if (blockIdx.x == 0) pair_starts[group] = passed;
        passed += pair_counts[group * COUNTER_STRIDE];
    }
    if (global_thread() == THREADS - 1) pair_starts[groups] = passed;
    __syncthreads();
#pragma unroll 1
    for (index_t pair = global_thread(); pair < pairs; pair += grid_threads())
        if (pair_groups[pair] >= 0) order[starts[pair_groups[pair]] + pair_ranks[pair]] = pair;
}
