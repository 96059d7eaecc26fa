// Seeding and Lloyd's update for one of several stacked problems, which a block owns.
// backends/stack.py states the rules. A thread owns every blockDim.x-th row.
#ifndef GPUKM_PROBLEM_CUH
#define GPUKM_PROBLEM_CUH

#include "rows.cuh"

constexpr int MOST_WARPS = 32;

// For operations across the block.
__shared__ double scratch[MOST_WARPS], warp_masses[MOST_WARPS];
__shared__ int places[MOST_WARPS];

// A thread's weighted error, and its farthest row that has weight.
struct Errors {
    double total = 0.0, farthest = 0.0;
    int row = 0;

    __device__ __forceinline__ void add(int number, double distance, double weight) {
        total += weight * distance;
        if (weight > 0.0 && distance > farthest) {
            farthest = distance;
            row = number;
        }
    }
};

struct Problem {
    const row_t* rows;
    const double* weights;
    double* centers;
    int n, d, k;

    __device__ __forceinline__ Problem(const row_t* rows, const double* weights, int n, int d,
                                       double* centers, int k)
        : rows(rows + own(n) * d),
          weights(weights == nullptr ? nullptr : weights + own(n)),
          centers(centers + own(k) * d),
          n(n),
          d(d),
          k(k) {}

    // Where this problem starts in an array that has `size` entries for each.
    __device__ __forceinline__ static index_t own(index_t size) { return blockIdx.x * size; }
    __device__ __forceinline__ Row row(int number) const { return Row(rows, nullptr, number, d); }

    __device__ __forceinline__ double between(int first, int second) const {
        real_t total = 0;
        for (int column = 0; column < d; ++column)
            total += term(row(first).as<real_t>(column) - row(second).as<real_t>(column));
        return total;
    }

    // A row drawn by weight x `nearest`, or row 0 if that is all zero. `mass` is the thread's
    // share.
    __device__ __forceinline__ int draw(const double* nearest, double mass, double uniform) const {
        const double through = lane_prefix(mass);
        if (threadIdx.x % WARP == WARP - 1) warp_masses[threadIdx.x / WARP] = through;
        __syncthreads();
        double before = through - mass, total = 0.0;
        for (int warp = 0; warp < static_cast<int>(blockDim.x) / WARP; ++warp) {
            if (warp < static_cast<int>(threadIdx.x) / WARP) before += warp_masses[warp];
            total += warp_masses[warp];
        }
        // The last thread with mass that starts at or below the target, or else the first with
        // mass.
        double left = uniform * total - before;
        int drawn = 0;
        const double key =
            mass > 0.0 ? (left >= 0.0 ? -1.0 - threadIdx.x : threadIdx.x) : infinity();
        const int owner = block_lowest(key, static_cast<int>(threadIdx.x), scratch, places);
        if (static_cast<int>(threadIdx.x) == owner && mass > 0.0) {
            for (int number = threadIdx.x; number < n; number += blockDim.x) {
                const double own_mass = weight_of(weights, number) * nearest[number];
                if (own_mass > 0.0) drawn = number;
                if (own_mass > 0.0 && (left -= own_mass) < 0.0) break;
            }
        }
        return block_sum(drawn, places);
    }

    // `uniforms` has `trials` draws for each centre, and `nearest` has room for each row's
    // distance.
    __device__ __forceinline__ void seed(const double* uniforms, int trials,
                                         double* nearest) const {
        double mass = 0.0;
        for (int number = threadIdx.x; number < n; number += blockDim.x) {
            nearest[number] = 1.0;
            mass += weight_of(weights, number);
        }
        for (int cluster = 0; cluster < k; ++cluster) {
            int chosen = 0;
            double lowest = infinity();
            for (int trial = 0; trial < (cluster == 0 ? 1 : trials); ++trial) {
                const int drawn = draw(nearest, mass, uniforms[cluster * trials + trial]);
                double after = 0.0;
                if (cluster > 0 && trials > 1) {
                    for (int number = threadIdx.x; number < n; number += blockDim.x) {
                        after += weight_of(weights, number) *
                                 lesser(nearest[number], between(number, drawn));
                    }
                    after = block_sum(after, scratch);
                }
                if (after < lowest) {
                    lowest = after;
                    chosen = drawn;
                }
            }
            mass = 0.0;
            for (int number = threadIdx.x; number < n; number += blockDim.x) {
                const double distance = between(number, chosen);
                nearest[number] = cluster == 0 ? distance : lesser(nearest[number], distance);
                mass += weight_of(weights, number) * nearest[number];
            }
            for (int column = threadIdx.x; column < d; column += blockDim.x)
                centers[cluster * d + column] = row(chosen)[column];
        }
        __syncthreads();
    }

    // Moves the centres, and says whether the problem has stopped. All threads get the same answer.
    __device__ __forceinline__ bool move(const double* sums, Errors errors, double least_gain,
                                         double stride, bool in_float32) const {
        auto rounded = [&](double value) {
            return in_float32 ? float_to_double(double_to_float(value)) : value;
        };
        auto mean = [&](int i) {
            const double* sum = sums + static_cast<index_t>(i / d) * (d + 1);
            return sum[d] > 0.0 ? rounded(sum[i % d] / sum[d]) : centers[i];
        };
        const double inertia = block_sum(errors.total, scratch);
        if (inertia == 0.0 && least_gain > 0.0) return true;  // a rounded mean could only be worse
        double gain = 0.0;
        int empty = k;
        for (int i = threadIdx.x; i < k * d; i += blockDim.x) {
            const double weight = sums[static_cast<index_t>(i / d) * (d + 1) + d];
            gain += weight * term(mean(i) - centers[i]);
            if (weight == 0.0) empty = lesser(empty, i / d);
        }
        gain = block_sum(gain, scratch);
        empty = block_lowest(0.0, empty, scratch, places);
        const int farthest = block_lowest(-errors.farthest, errors.row, scratch, places);
        const bool refills = empty < k && inertia > 0.0;
        const bool is_settled = gain <= least_gain * inertia;
        const bool overshoots = stride != 1.0 && !is_settled && 2 * gain < inertia;
        for (int i = threadIdx.x; i < k * d; i += blockDim.x) {
            const double target = mean(i);
            centers[i] = overshoots ? rounded(centers[i] + stride * (target - centers[i])) : target;
            if (refills && i / d == empty) centers[i] = row(farthest)[i % d];
        }
        __syncthreads();
        return is_settled && !refills;
    }
};

#endif
