// Exact labels for the rows that a filter left ambiguous.
//
// A warp owns a row with few candidates. A row that must search a large bucket is left for the
// whole block, which first rules out most of the bucket from the packed centres.
#include "assign/ambiguous.cuh"
#include "assign/error_bounds.cuh"

constexpr int THREADS = 256;
constexpr int WARPS = THREADS / WARP;
constexpr int GROUP = 8;            // lanes that read one packed centre together
constexpr int MOST_COLUMNS = 4096;  // of a row that is scored against packed centres

struct Nearest {
    double distance;
    int label;

    __device__ __forceinline__ void offer(const Row& row, const double* centers, int center,
                                          int d) {
        const double own = row.exact_distance(centers + static_cast<index_t>(center) * d, d);
        if (own < distance || (own == distance && center < label)) *this = {own, center};
    }
};

// The fp16 centres of one problem, or null `values`.
struct PackedCenters {
    const half_t* values;
    const float* biases;
    const double* origin;
    double scale;
    int width;
};

__device__ __forceinline__ bool needs_block(const int* candidates, int k) {
    bool has_whole = false;
#pragma unroll
    for (int c = 0; c < BUCKETS; ++c) has_whole |= candidates[c] == WHOLE_BUCKET;
    return has_whole && k > BUCKETS * WARP;
}

// Calls `visit` with a candidate, or else -1, in each lane: first the lone ones, and then each
// whole bucket, which must fit a warp.
template <typename Visitor>
__device__ __forceinline__ void each_candidate(const int* candidates, int k, Visitor visit) {
    const int lane = threadIdx.x % WARP, own = lane < BUCKETS ? candidates[lane] : NO_CANDIDATE;
    unsigned wholes = __ballot_sync(ALL_LANES, own == WHOLE_BUCKET);
    for (int center = own;; wholes &= wholes - 1) {
        visit(center >= 0 && center < k ? center : -1);
        if (wholes == 0) return;
        center = __ffs(wholes) - 1 + BUCKETS * lane;
    }
}

__device__ __forceinline__ int label_by_warp(const Row& row, int d, const double* centers, int k,
                                             const int* candidates) {
    if (d >= WARP) {  // the lanes share the row, which reads it faster but adds in another order
        double nearest = infinity(), second = infinity();
        int label = k;
        each_candidate(candidates, k, [&](int own) {
            for (unsigned left = __ballot_sync(ALL_LANES, own >= 0); left != 0; left &= left - 1) {
                const int center = __shfl_sync(ALL_LANES, own, __ffs(left) - 1);
                const double distance =
                    shared_distance(row, centers + static_cast<index_t>(center) * d, d);
                second = lesser(second, greater(nearest, distance));
                label = distance < nearest ? center : label;
                nearest = lesser(nearest, distance);
            }
        });
        if (second > direct_threshold(nearest, d)) return label;
    }
    Nearest own = {infinity(), k};
    each_candidate(candidates, k, [&](int center) {
        if (center >= 0) own.offer(row, centers, center, d);
    });
    warp_nearest(own.distance, own.label);
    return own.label;
}

// Packs the row into `values`, in float32. No centre whose bias and product with those add up to
// more than the result is as near as `guess`.
__device__ __forceinline__ float packed_limit(const Row& row, int d, const double* guess,
                                              const PackedCenters& packed, float* values,
                                              double* scratch) {
    double length = 0.0, reach = 0.0;
#pragma unroll 1
    for (int column = threadIdx.x; column < packed.width; column += THREADS) {
        const double value =
            column < d ? (row[column] - packed.origin[column]) * packed.scale : 0.0;
        values[column] = value;
        length += value * value;
        if (column < d) reach += term(row[column] - guess[column]);
    }
    length = block_sum(length, scratch);
    reach = direct_threshold(block_sum(reach, scratch), d) * packed.scale * packed.scale;
    return length < FAR_OUTSIDE ? reach - length + half_error(length, 0.0, packed.width)
                                : infinity();
}

// The bias and product of centre `first + BUCKETS * i` for lane i of each group.
__device__ __forceinline__ float packed_score(const float* values, const PackedCenters& packed,
                                              int first, int k) {
    const int lane = threadIdx.x % GROUP;
    float own = 0.0f;
#pragma unroll 1
    for (int i = 0; i < GROUP; ++i) {
        const index_t center = lesser(first + BUCKETS * i, k - 1);
        const uint4* line = reinterpret_cast<const uint4*>(packed.values + center * packed.width);
        float product = 0.0f;
#pragma unroll 2
        for (int chunk = lane; chunk < packed.width / 8; chunk += GROUP) {
            const uint4 bits = line[chunk];
            const unsigned pairs[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
            for (int j = 0; j < 8; ++j)
                product += values[8 * chunk + j] * half_to_float(pairs[j / 2] >> j % 2 * 16);
        }
        product = lane_sum<GROUP>(product);
        if (lane == i) own = packed.biases[center] + product;
    }
    return own;
}

__device__ __forceinline__ int label_by_block(const Row& row, int d, const double* centers, int k,
                                              const int* candidates, int guess,
                                              const PackedCenters& packed) {
    __shared__ __align__(16) float values[MOST_COLUMNS];
    __shared__ double distances[WARPS];
    __shared__ int found[WARPS];
    const bool is_packed = packed.values != nullptr && packed.width <= MOST_COLUMNS;
    const double* guessed = centers + static_cast<index_t>(guess) * d;
    const float limit = is_packed ? packed_limit(row, d, guessed, packed, values, distances) : 0.0f;

    Nearest own = {infinity(), k};
#pragma unroll 1
    for (int c = 0; c < BUCKETS; ++c) {
        // One call of `offer` serves both cases, which keeps the kernel small.
        const bool is_whole = candidates[c] == WHOLE_BUCKET;
        const int rounds = is_whole ? (k - 1) / (BUCKETS * THREADS) + 1 : 1;
#pragma unroll 1
        for (int round = 0; round < rounds; ++round) {
            const int center =
                is_whole ? c + BUCKETS * (round * THREADS + threadIdx.x) : candidates[c];
            bool is_near = center >= 0 && center < k && (is_whole || threadIdx.x == c * WARP);
            if (is_whole && is_packed && __any_sync(ALL_LANES, is_near))
                is_near &= !(packed_score(values, packed, center - threadIdx.x % GROUP * BUCKETS,
                                          k) > limit);
            if (is_near) own.offer(row, centers, center, d);
        }
    }
    return block_lowest(own.distance, own.label, distances, found);
}

// `packed_centers` may be null. Problems have `n` rows, `k` centres and `padded_k` packed ones.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    recheck(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t n, int d,
            const double* __restrict__ centers, int k, const half_t* __restrict__ packed_centers,
            const float* __restrict__ center_biases, int padded_k, int width,
            const double* __restrict__ origin, double scale,
            const index_t* __restrict__ ambiguous_count, const index_t* __restrict__ ambiguous_rows,
            const int* __restrict__ bucket_candidates, int* labels, const index_t* halt) {
    __shared__ bool is_left[THREADS];
    if (halted(halt)) return;
    // The block's own entries are gridDim.x apart, which spreads a few rows over many blocks.
    const index_t own_count = (*ambiguous_count - blockIdx.x + gridDim.x - 1) / gridDim.x;
    for (index_t first = 0; first < own_count; first += THREADS) {
        const int present = lesser<index_t>(own_count - first, THREADS);
        auto entry_of = [&](int turn) { return (first + turn) * gridDim.x + blockIdx.x; };
#pragma unroll 1
        for (int turn = threadIdx.x / WARP; turn < present; turn += WARPS) {
            const index_t number = ambiguous_rows[entry_of(turn)];
            const int* candidates = bucket_candidates + entry_of(turn) * BUCKETS;
            const Row row(rows, affine, number, d);
            const bool is_wide = row.has_direction() && needs_block(candidates, k);
            if (threadIdx.x % WARP == 0) is_left[turn] = is_wide;
            if (is_wide) continue;
            const int label =
                row.has_direction()
                    ? label_by_warp(row, d, centers + number / n * k * d, k, candidates)
                    : 0;
            if (threadIdx.x % WARP == 0) labels[number] = label;
        }
        __syncthreads();
#pragma unroll 1
        for (int turn = 0; turn < present; ++turn) {
            if (!is_left[turn]) continue;
            const index_t number = ambiguous_rows[entry_of(turn)], problem = number / n;
            const index_t line = packed_centers == nullptr ? 0 : problem * padded_k;
            const int label = label_by_block(
                Row(rows, affine, number, d), d, centers + problem * k * d, k,
                bucket_candidates + entry_of(turn) * BUCKETS, labels[number],
                {packed_centers + line * width, center_biases + line, origin, scale, width});
            if (threadIdx.x == 0) labels[number] = label;
        }
        __syncthreads();  // the flags are free again
    }
}
