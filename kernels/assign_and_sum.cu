// For small d and k: labels the rows and sums them by label in a single read.
//
// A thread holds one row in registers. A warp owns a private set of float64 sums in shared memory,
// and a block writes one partial result for add_partials.cu. blockIdx.y is the problem.
//
// COLUMNS  d, rounded up; the spare columns are zero
#include "rows.cuh"

constexpr int THREADS = 128;
constexpr int WARPS = THREADS / WARP;

__device__ __forceinline__ int exact_label(const Row& row, int d, const double* centers, int k) {
    double nearest = infinity();
    int label = 0;
    for (int center = 0; center < k; ++center) {
        const double distance = row.exact_distance(centers + center * d, d);
        if (distance < nearest) {
            nearest = distance;
            label = center;
        }
    }
    return label;
}

// With no `partials`, it only labels.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    assign_and_sum(const row_t* __restrict__ rows, const double* __restrict__ affine,
                   const double* __restrict__ weights, index_t n, int d,
                   const double* __restrict__ centers, int k, int* __restrict__ labels,
                   double* __restrict__ partials, const index_t* halt) {
    if (halted(halt)) return;
    const int lane = threadIdx.x % WARP, cells = k * (d + 1);
    double* sums = reinterpret_cast<double*>(dynamic_shared_memory());
    real_t* near_centers = reinterpret_cast<real_t*>(sums + WARPS * cells);
    centers += static_cast<index_t>(blockIdx.y) * k * d;
    for (int i = threadIdx.x; i < WARPS * cells; i += THREADS) sums[i] = 0.0;
    for (int i = threadIdx.x; i < k * COLUMNS; i += THREADS) {
        const int column = i % COLUMNS;
        near_centers[i] =
            column < d ? static_cast<real_t>(centers[i / COLUMNS * d + column]) : real_t(0);
    }
    __syncthreads();

    for (index_t first = global_thread() - lane; first < n; first += grid_threads()) {
        const bool is_present = first + lane < n;
        const index_t number = blockIdx.y * n + lesser(first + lane, n - 1);
        const Row row(rows, affine, number, d);
        real_t values[COLUMNS];
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) values[c] = c < d ? row.as<real_t>(c) : real_t(0);

        real_t best = infinity(), second = infinity();
        int label = 0;
#pragma unroll 2
        for (int center = 0; center < k; ++center) {
            real_t distance = 0;
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) {
                const real_t gap = values[c] - near_centers[center * COLUMNS + c];
                distance += gap * gap;
            }
            second = fmin(second, fmax(best, distance));
            label = distance < best ? center : label;
            best = fmin(best, distance);
        }
        if (!(second > direct_threshold(best, d)) || !row.has_direction()) {
            label = exact_label(row, d, centers, k);
        }
        if (is_present) labels[number] = label;
        if (partials == nullptr) continue;

        // Lanes that share a label take turns in lane order.
        const unsigned peers = __match_any_sync(ALL_LANES, is_present ? label : -1);
        const int own_turn = is_present ? __popc(peers & ((1u << lane) - 1)) : -1;
        const double weight = weights == nullptr ? 1.0 : weights[number];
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
    if (partials == nullptr) return;

    __syncthreads();
    const index_t block = static_cast<index_t>(blockIdx.y) * gridDim.x + blockIdx.x;
    for (int i = threadIdx.x; i < cells; i += THREADS) {
        double total = 0.0;
        for (int warp = 0; warp < WARPS; ++warp) total += sums[warp * cells + i];
        partials[block * cells + i] = total;
    }
}
