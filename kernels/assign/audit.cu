// Measures a few labelled rows against every centre, with no tensor cores.
// blockIdx.x is the sample, and blockIdx.y a share of the centres. A warp takes a centre at a time.
#include "assign/error_bounds.cuh"

// The words of `verdict`. While the first is set, the launches that would redo the labels halt.
enum { SKIPS_REDO, HAS_MISMATCH, REDO_AMBIGUOUS_COUNT };

// The finaliser of SplitMix64.
__device__ __forceinline__ unsigned long long scrambled(unsigned long long bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
    return bits ^ bits >> 31;
}

// There are `count` rows, in problems of `n`.
extern "C" __global__ void __launch_bounds__(256, 4)
    audit(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t count,
          index_t n, int d, const double* __restrict__ centers, int k,
          const int* __restrict__ labels, index_t* verdict, const index_t* halt) {
    volatile index_t* words = verdict;
    if (blockIdx.y == 0 && global_thread() == 0) {
        words[REDO_AMBIGUOUS_COUNT] = 0;
        if (halted(halt) || words[HAS_MISMATCH]) words[SKIPS_REDO] = halted(halt);
    }
    if (halted(halt)) return;

    // A launch that is replayed draws other rows, since the centres have moved.
    const index_t number =
        scrambled(scrambled(__double_as_longlong(centers[0])) + blockIdx.x) % count;
    const Row row(rows, affine, number, d);
    const double* own_centers = centers + number / n * k * d;
    const int label = labels[number], warps = blockDim.x / WARP;
    bool is_wrong = label < 0 || label >= k;
    if (!is_wrong && row.has_direction()) {
        const double own = shared_distance(row, own_centers + static_cast<index_t>(label) * d, d);
#pragma unroll 1
        for (index_t j = blockIdx.y * warps + threadIdx.x / WARP; j < k; j += gridDim.y * warps)
            is_wrong |= own > direct_threshold(shared_distance(row, own_centers + j * d, d), d);
    }
    if (is_wrong) {
        words[HAS_MISMATCH] = 1;
        words[SKIPS_REDO] = 0;
    }
}
