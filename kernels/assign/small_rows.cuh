// For small d and k: labels rows and sums them by label in a single read.
//
// A thread holds one row in registers. A warp owns a private set of float64 sums in shared memory.
//
// COLUMNS  d, rounded up; the spare columns are zero
#ifndef GPUKM_SMALL_ROWS_CUH
#define GPUKM_SMALL_ROWS_CUH

#include "vectors.cuh"

constexpr int THREADS = 128;
constexpr int WARPS = THREADS / WARP;

__device__ __forceinline__ void read_row(const Row& row, int d, real_t (&values)[COLUMNS]) {
    static_assert(COLUMNS % VECTOR == 0, "a row is whole vectors");
#pragma unroll
    for (int first = 0; first < COLUMNS; first += VECTOR) {
        Vector<row_t> loaded = {};
        if (first < d) loaded = vector_at(row.values.values + first);
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) {
            const auto stored = number(loaded.values[i]);
            if (sizeof(real_t) == sizeof(float)) values[first + i] = stored;
            else values[first + i] = first < d ? row.transformed(to_double(stored)) : 0.0;
        }
    }
}

struct SmallSums {
    int k, d, cells;
    double* sums;  // a set of `cells` for each warp

    __device__ __forceinline__ SmallSums(int k, int d)
        : k(k),
          d(d),
          cells(k * (d + 1)),
          sums(reinterpret_cast<double*>(dynamic_shared_memory())) {}

    // The whole block must call.
    __device__ __forceinline__ void clear() const {
        for (int i = threadIdx.x; i < WARPS * cells; i += THREADS) sums[i] = 0.0;
        __syncthreads();
    }

    // The whole warp must call. Lanes that share a label take turns in lane order.
    __device__ __forceinline__ void add(const real_t (&values)[COLUMNS], int label, double weight,
                                        bool is_present) const {
        const unsigned peers = __match_any_sync(ALL_LANES, is_present ? label : -1);
        const int own_turn = is_present ? __popc(peers & ((1u << threadIdx.x % WARP) - 1)) : -1;
        double* sum = sums + threadIdx.x / WARP * cells + label * (d + 1);
        for (int turn = 0; __any_sync(ALL_LANES, own_turn >= turn); ++turn) {
            if (own_turn == turn) {
#pragma unroll
                for (int c = 0; c < COLUMNS; ++c) {
                    if (c < d) sum[c] += weight * to_double(values[c]);
                }
                sum[d] += weight;
            }
            __syncwarp();
        }
    }

    // Adds up the warps' sets. `totals` may be `sums`. The whole block must call.
    __device__ __forceinline__ void end(double* totals) const {
        __syncthreads();
        for (int i = threadIdx.x; i < cells; i += THREADS) {
            double total = 0.0;
            for (int warp = 0; warp < WARPS; ++warp) total += sums[warp * cells + i];
            totals[i] = total;
        }
    }
};

struct SmallSearch : SmallSums {
    const double* centers;
    real_t* near_centers;

    __device__ __forceinline__ SmallSearch(const double* centers, int k, int d)
        : SmallSums(k, d),
          centers(centers),
          near_centers(reinterpret_cast<real_t*>(sums + WARPS * cells)) {}

    // Reads the centres and clears the sums. The whole block must call.
    __device__ __forceinline__ void begin() const {
        for (int i = threadIdx.x; i < k * COLUMNS; i += THREADS) {
            const int column = i % COLUMNS;
            near_centers[i] =
                column < d ? static_cast<real_t>(centers[i / COLUMNS * d + column]) : real_t(0);
        }
        clear();
    }

    // The row's exact label. `values` receives the row; `best` and `second`, about its distances
    // from the nearest two centres.
    __device__ __forceinline__ int label(const Row& row, real_t (&values)[COLUMNS], real_t& best,
                                         real_t& second) const {
        read_row(row, d, values);
        second = best = infinity();
        int found = 0;
#pragma unroll 2
        for (int center = 0; center < k; ++center) {
            real_t distance = 0;
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c)
                distance += term(values[c] - near_centers[center * COLUMNS + c]);
            second = fmin(second, fmax(best, distance));
            found = distance < best ? center : found;
            best = fmin(best, distance);
        }
        if (second > direct_threshold(best, d) && row.has_direction()) return found;

        double nearest = infinity();
        for (int center = 0; center < k; ++center) {
            const double distance = row.exact_distance(centers + center * d, d);
            if (distance < nearest) {
                nearest = distance;
                found = center;
            }
        }
        return found;
    }
};

#endif
