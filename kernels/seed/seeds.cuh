// Picks seeds from a round of proposals, with no help from the host.
// `Block.choose_seeds` in backends/protocol.py gives the rule.
//
// Seeds must be picked in order, by one block a problem. So a first kernel, on the whole card,
// reduces the table of distances to the few entries that can matter: see accept_seeds.cu if
// there is one trial, and otherwise choose_seeds.cu.
//
// `table` has each proposal's squared distances to the proposals, and then to the evaluation
// sample. Those are its targets.
//
// OUT  the table's element type
#ifndef GPUKM_SEEDS_CUH
#define GPUKM_SEEDS_CUH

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
#pragma unroll 1
        for (int i = threadIdx.x; i < chosen; i += THREADS) seeds[have + i] = fresh[i];
        if (threadIdx.x == 0) counts[blockIdx.x] = have + chosen;
    }
#pragma unroll 1
    for (int spare = chosen + threadIdx.x; spare < wanted; spare += THREADS)
        fresh[spare] = seeds == nullptr ? -1 : firsts[blockIdx.x];
}

#endif
