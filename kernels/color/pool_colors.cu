// Cuts each image's sorted keys into pools; `Pools` in backends/pixels.py gives the rule. Run
// count_forks, list_cuts, order_cuts and sum_pools, on a cleared `tallies`. blockIdx.y is the
// image.
//
// An image's tallies are the forks of each rank, three totals, and then six rows of `most` values:
// the pools' codes, their weights, and the sums of their points.
#include "color/colors.cuh"

constexpr int RANKS = 256;
enum { CUTS = RANKS, CLEAR_PIXELS, OPAQUE_PIXELS, POOLS };

__device__ __forceinline__ index_t* own_tallies(index_t* tallies, int most) {
    return tallies + blockIdx.y * (POOLS + 6 * static_cast<index_t>(most));
}

// The first index from `low` whose value is above `limit`, or `high`.
__device__ __forceinline__ int first_above(const uint32* values, int low, int high, index_t limit) {
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (values[middle] > limit) high = middle;
        else low = middle + 1;
    }
    return low;
}

// The rank of the fork between this thread's key and the one before, or -1 if there is none.
__device__ __forceinline__ int fork_rank(const uint32* keys, int count) {
    const index_t i = global_thread();
    if (i == 0 || i >= count || keys[i] == keys[i - 1]) return -1;
    const int bit = 31 - __clz(keys[i] ^ keys[i - 1]);
    const uint32 below = 0xffffffffu >> (31 - bit);
    const int first = first_above(keys, 0, i, static_cast<index_t>(keys[i] & ~below) - 1);
    const int last = first_above(keys, i, count, keys[i] | below);
    return (__float_as_int(static_cast<float>(last - first)) >> 21) - 4 * 127 + 2 * bit;
}

// A thread owns a key, and then a rank.
extern "C" __global__ void __launch_bounds__(256, 4)
    count_forks(const uint32* __restrict__ keys, const index_t* __restrict__ images, int most,
                index_t* tallies) {
    __shared__ uint32 found[RANKS];
    const Image image = image_at(images, blockIdx.y);
    found[threadIdx.x] = 0;
    __syncthreads();
    const int rank = fork_rank(keys + image.first_pixel, image.pixels());
    if (rank >= 0) atomicAdd(found + rank, 1u);
    __syncthreads();
    add_to(own_tallies(tallies, most) + threadIdx.x, found[threadIdx.x]);
}

// A thread owns a key. The cuts are listed in any order.
extern "C" __global__ void __launch_bounds__(256, 4)
    list_cuts(const uint32* __restrict__ keys, const index_t* __restrict__ images, int most,
              index_t* tallies, uint32* __restrict__ listed) {
    __shared__ uint32 found[RANKS];
    const Image image = image_at(images, blockIdx.y);
    tallies = own_tallies(tallies, most);
    found[threadIdx.x] = tallies[threadIdx.x];
    __syncthreads();
    const int rank = fork_rank(keys + image.first_pixel, image.pixels());
    if (rank < 0) return;
    int at_or_above = 0;
    for (int other = rank; other < RANKS && at_or_above < most; ++other)
        at_or_above += found[other];
    if (at_or_above < most)
        listed[blockIdx.y * static_cast<index_t>(most) + claim_place(tallies + CUTS)] =
            global_thread();
}

// A thread owns a cut, and counts the lower ones. There are only thousands.
extern "C" __global__ void __launch_bounds__(256, 4)
    order_cuts(const uint32* __restrict__ listed, int most, index_t* tallies,
               uint32* __restrict__ cuts) {
    const int count = own_tallies(tallies, most)[CUTS];
    if (global_thread() >= count) return;
    const index_t first = blockIdx.y * static_cast<index_t>(most);
    const uint32 own = listed[first + global_thread()];
    int lower = 0;
    for (int other = 0; other < count; ++other) lower += listed[first + other] < own;
    cuts[first + lower] = own;
}

// A thread owns a key. The first of a run of equal keys adds for them all.
extern "C" __global__ void __launch_bounds__(256, 4)
    sum_pools(const uint32* __restrict__ keys, const index_t* __restrict__ images,
              const int* __restrict__ cones, const uint16* __restrict__ roots,
              const uint32* __restrict__ cuts, int most, index_t* tallies) {
    const Image image = image_at(images, blockIdx.y);
    const index_t i = global_thread();
    keys += image.first_pixel;
    cuts += blockIdx.y * static_cast<index_t>(most);
    tallies = own_tallies(tallies, most);
    index_t opaque = 0;
    if (i < image.pixels() && (i == 0 || keys[i] != keys[i - 1])) {
        const int cut_count = tallies[CUTS], pool = first_above(cuts, 0, cut_count, i);
        const int first = pool == 0 ? 0 : cuts[pool - 1];
        const int last = pool == cut_count ? image.pixels() : cuts[pool];
        const index_t run = first_above(keys, i, last, keys[i]) - i;
        const int middle = first + (last - first) / 2;
        const uint32 code = code_of(keys[i]);
        index_t* column = tallies + POOLS + pool;
        if (i <= middle && middle < i + run) {
            column[0] = code;
            column[most] = last - first;
        }
        const Point point = point_of(code, cones, roots);
#pragma unroll
        for (int c = 0; c < 4; ++c) add_to(column + (2 + c) * most, run * point.at[c]);
        if (code == 0) tallies[CLEAR_PIXELS] = run;
        if (code >= OPAQUE) opaque = run;
    }
    opaque = lane_sum(opaque);
    if (threadIdx.x % WARP == 0) add_to(tallies + OPAQUE_PIXELS, opaque);
}
