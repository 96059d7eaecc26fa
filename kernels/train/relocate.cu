// Picks and makes moves of centres; kmeans/relocation.py gives the rules.
// A round runs the kernels up to find_redundant in order, with cut_sets.cu after sample_members.
// The host then pairs victims with donors, for restart_centers and forget_labels.
#include "train/record.cuh"
#include "train/tallies.cuh"

constexpr int THREADS = 128;
constexpr int UTILITY = GAP;  // what a cluster's gaps add up to

// Each cluster's loss, and its error times its value. A block owns a problem, and adds up its
// errors, plain and valued.
extern "C" __global__ void __launch_bounds__(512, 1)
    price_clusters(const double* __restrict__ usage, const double* __restrict__ costs,
                   const double* __restrict__ values, const byte_t* __restrict__ is_young, int k,
                   double* __restrict__ losses, double* __restrict__ valued,
                   double* __restrict__ totals) {
    __shared__ double scratch[WARP];
    const index_t first = static_cast<index_t>(blockIdx.x) * k;
    double error = 0.0, valued_error = 0.0;
#pragma unroll 1
    for (index_t cluster = first + threadIdx.x; cluster < first + k; cluster += blockDim.x) {
        const double *own = usage + USAGES * cluster, cost = costs[cluster];
        const bool is_spared = own[WEIGHT] == 0.0 && is_young[cluster];
        losses[cluster] = is_spared || isinf(cost) ? infinity() : fabs(own[UTILITY] * cost);
        valued_error += valued[cluster] = fabs(own[ERROR] * values[cluster]);
        error += own[ERROR];
    }
    error = block_sum(error, scratch);
    valued_error = block_sum(valued_error, scratch);
    if (threadIdx.x == 0) totals[2 * blockIdx.x] = error;
    if (threadIdx.x == 0) totals[2 * blockIdx.x + 1] = valued_error;
}

// How many of k keys come before the one at `own`, counted no further than `enough`. Keys are not
// negative, so they compare as integers. The whole warp must call.
template <bool IS_DESCENDING>
__device__ __forceinline__ int rank_of(const double* keys, int k, int own, int enough) {
    const auto key = [&](int at) { return __double_as_longlong(keys[at]); };
    const index_t mine = key(own);
    int rank = 0;
#pragma unroll 1
    for (int first = 0; first < k && rank < enough; first += 8 * WARP) {
        int count = 0;
#pragma unroll
        for (int turn = 0; turn < 8; ++turn) {
            const int at = first + turn * WARP + threadIdx.x % WARP;
            const index_t other = key(lesser(at, k - 1));
            count += at < k && (other == mine ? at < own : (other < mine) != IS_DESCENDING);
        }
        rank += lane_sum<WARP, 1>(count);
    }
    return rank;
}

// Each problem's `count` highest valued errors get an infinite loss. A warp owns a cluster.
extern "C" __global__ void __launch_bounds__(THREADS, 8)
    spare_worst(const double* __restrict__ valued, index_t clusters, int k, int count,
                double* __restrict__ losses) {
    const unsigned cluster = global_warp();
    if (cluster >= clusters) return;
    const int rank = rank_of<true>(valued + cluster / k * k, k, cluster % k, count);
    if (rank < count && threadIdx.x % WARP == 0) losses[cluster] = infinity();
}

// Each problem's `width` lowest losses, in order. The first `most` of them cannot be donors. A warp
// owns a cluster.
extern "C" __global__ void __launch_bounds__(THREADS, 8)
    pick_victims(const double* __restrict__ losses, const double* __restrict__ usage,
                 index_t clusters, int k, int width, const index_t* __restrict__ most,
                 double neighbourly, double* __restrict__ valued, index_t* __restrict__ victims,
                 double* __restrict__ victim_losses, double* __restrict__ reaches) {
    const unsigned cluster = global_warp(), problem = cluster / k;
    if (cluster >= clusters) return;
    const int rank = rank_of<false>(losses + problem * k, k, cluster % k, width);
    if (rank >= width || threadIdx.x % WARP != 0) return;
    const unsigned slot = problem * width + rank;
    const double* own = usage + USAGES * static_cast<index_t>(cluster);
    victims[slot] = cluster;
    victim_losses[slot] = losses[cluster];
    reaches[slot] = neighbourly * (own[UTILITY] / fmax(own[WEIGHT], 1e-300));
    if (rank < most[problem]) valued[cluster] = 0.0;
}

// Each problem's `count` highest valued errors, in order. Those past `per_move` x `most`, or below
// every loss, become -1. A warp owns a cluster.
extern "C" __global__ void __launch_bounds__(THREADS, 8)
    pick_donors(const double* __restrict__ valued, const double* __restrict__ usage,
                index_t clusters, int k, int width, int count, const index_t* __restrict__ most,
                int per_move, const double* __restrict__ victim_losses,
                index_t* __restrict__ donors, double* __restrict__ donor_errors) {
    const unsigned cluster = global_warp(), problem = cluster / k;
    if (cluster >= clusters) return;
    const int rank = rank_of<true>(valued + problem * k, k, cluster % k, count);
    if (rank >= count || threadIdx.x % WARP != 0) return;
    const bool is_donor =
        valued[cluster] > victim_losses[problem * width] && rank < per_move * most[problem];
    donors[problem * count + rank] = is_donor ? static_cast<index_t>(cluster) : -1;
    donor_errors[problem * count + rank] = usage[USAGES * static_cast<index_t>(cluster) + ERROR];
}

// A weighted sample of each cluster's rows, which is empty for a negative one. A warp owns a
// cluster, and walks its entries of the record in sorted order.
extern "C" __global__ void __launch_bounds__(128, 6)
    sample_members(const index_t* __restrict__ clusters, int count,
                   const index_t* __restrict__ order, const index_t* __restrict__ starts,
                   const index_t* __restrict__ rows, const double* __restrict__ scores,
                   const double* __restrict__ usage, int size, double phase,
                   index_t* __restrict__ members, double* __restrict__ member_weights) {
    const index_t set = global_thread() / WARP;
    if (set >= count) return;
    const int lane = threadIdx.x % WARP;
    const index_t cluster = clusters[set];
    const index_t begin = cluster < 0 ? 0 : starts[cluster];
    const index_t end = cluster < 0 ? 0 : starts[cluster + 1];
    const double* own = usage + USAGES * greater<index_t>(cluster, 0);
    const double error = fmax(own[ERROR], 1e-300), total_weight = fmax(own[WEIGHT], 1e-300);

    double passed = phase;
    int taken = 0;
#pragma unroll 1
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
#pragma unroll 1
    for (int slot = taken + lane; slot < size; slot += WARP) {
        members[set * size + slot] = 0;
        member_weights[set * size + slot] = 0.0;
    }
}

// Whether each victim is within reach of an earlier one. A block owns a victim, and a warp every
// fourth earlier one; blockIdx.y is the problem.
extern "C" __global__ void __launch_bounds__(THREADS, 8)
    find_redundant(const double* __restrict__ centers, int d, const index_t* __restrict__ victims,
                   const double* __restrict__ reaches, byte_t* __restrict__ is_redundant) {
    __shared__ int scratch[THREADS / WARP];
    const index_t first = static_cast<index_t>(blockIdx.y) * gridDim.x, own = first + blockIdx.x;
    const double* center = centers + victims[own] * d;
    int close = 0;
#pragma unroll 1
    for (index_t other = first + threadIdx.x / WARP; other < own; other += THREADS / WARP) {
        const double *rival = centers + victims[other] * d,
                     reach = fmax(reaches[own], reaches[other]);
        double distance = 0.0;
#pragma unroll 1
        for (int start = 0; start < d && distance < reach; start += 4 * WARP) {  // most end early
            double part = 0.0;
#pragma unroll
            for (int turn = 0; turn < 4; ++turn) {
                const int column = start + turn * WARP + threadIdx.x % WARP;
                const double gap = column < d ? center[column] - rival[column] : 0.0;
                part += gap * gap;
            }
            distance += lane_sum<WARP, 1>(part);
        }
        close |= distance < reach;
    }
    close = block_sum(close, scratch);
    if (threadIdx.x == 0) is_redundant[own] = close > 0;
}

// A warp owns a move: an index into `halves`, a donor and a victim. With `center_groups`, the
// victim joins the donor's group. `restarted` receives a 1 for both.
extern "C" __global__ void __launch_bounds__(THREADS, 6)
    restart_centers(const double* __restrict__ halves, const index_t* __restrict__ moves, int count,
                    int d, double hartigan, int to_unit, double* centers, double* tallies,
                    float* __restrict__ factors, int* center_groups, int* __restrict__ restarted) {
    if (global_thread() / WARP >= count) return;
    const index_t* move = moves + 3 * (global_thread() / WARP);
    const double mass = tallies[TALLIES * move[1] + MASS];
    __syncwarp();  // every lane has read the mass
    if (threadIdx.x % WARP == 0) {
        restarted[move[1]] = restarted[move[2]] = 1;
        if (center_groups != nullptr) center_groups[move[2]] = center_groups[move[1]];
    }
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
        const double* half = halves + (2 * move[0] + side) * (d + 2);
        write_center(centers + move[1 + side] * d, d, to_unit,
                     [&](int column) { return half[column]; });
        if (threadIdx.x % WARP == 0)
            write_tallies(tallies, factors, move[1 + side], mass * half[d], half[d + 1],
                          half[d + 1], hartigan);
    }
}

// A thread owns an entry of the record, whose label becomes `none` if its cluster has restarted.
extern "C" __global__ void __launch_bounds__(256, 4)
    forget_labels(const int* __restrict__ restarted, int none, index_t n,
                  int* __restrict__ labels) {
    if (global_thread() < n && restarted[labels[global_thread()]]) labels[global_thread()] = none;
}
