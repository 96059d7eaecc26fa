// Picks seeds with one trial each: mark_conflicts, then accept_seeds. seeds.cuh says more.
#include "seed/seeds.cuh"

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
#pragma unroll 1
        for (int word = first / WARP; word < lesser(first / WARP + WARPS, words); ++word) {
            const unsigned bits = own_word > word ? bits_in(word) : 0;
            if (own_word == word) {
                unsigned standing = __ballot_sync(ALL_LANES, rejecting == 0);
#pragma unroll 1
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
