// For small d and k: labels rows and sums them by label in a single read.
//
// A thread holds one row in registers. A warp owns a private set of float64 sums in shared memory.
//
// COLUMNS  d, rounded up; the spare columns are zero
#ifndef GPUKM_SMALL_ROWS_CUH
#define GPUKM_SMALL_ROWS_CUH

#include "rows.cuh"

constexpr int THREADS = 128;
constexpr int WARPS = THREADS / WARP;

struct SmallSearch {
    const double* centers;
    int k, d, cells;
    double* sums;  // a set of `cells` for each warp
    real_t* near_centers;

    __device__ __forceinline__ SmallSearch(const double* centers, int k, int d)
        : centers(centers),
          k(k),
          d(d),
          cells(k * (d + 1)),
          sums(reinterpret_cast<double*>(dynamic_shared_memory())),
          near_centers(reinterpret_cast<real_t*>(sums + WARPS * cells)) {}

    // Clears the sums and reads the centres. The whole block must call.
    __device__ __forceinline__ void begin() const {
        for (int i = threadIdx.x; i < WARPS * cells; i += THREADS) sums[i] = 0.0;
        for (int i = threadIdx.x; i < k * COLUMNS; i += THREADS) {
            const int column = i % COLUMNS;
            near_centers[i] =
                column < d ? static_cast<real_t>(centers[i / COLUMNS * d + column]) : real_t(0);
        }
        __syncthreads();
    }

    // The row's exact label. `values` receives the row, and `best` about its distance.
    __device__ __forceinline__ int label(const Row& row, real_t (&values)[COLUMNS],
                                         real_t& best) const {
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) values[c] = c < d ? row.as<real_t>(c) : real_t(0);
        real_t second = best = infinity();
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

#endif
