// Seeding and Lloyd for one of several stacked problems, which a block owns.
// A thread owns every THREADS-th row. Every thread must make every call, and gets the same answer.
#ifndef GPUKM_PROBLEM_CUH
#define GPUKM_PROBLEM_CUH

#include "assign/small_rows.cuh"

constexpr float SMALLEST_ROUGH = 0x1p-100f;  // a lower distance may have underflowed

// For operations across the block.
__shared__ double block_keys[WARPS];
__shared__ int block_indices[WARPS];

// SplitMix64 (Steele et al., 2014): the uniform number at any position of a sequence.
__device__ __forceinline__ double uniform_at(unsigned long long seed, unsigned long long position) {
    unsigned long long bits = seed + position * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
    return ((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

struct Problem {
    const row_t* rows;
    const double* weights;
    int n, d, k;
    double* centers;
    int* labels;
    double* by_row;  // D^2 while seeding, and then weight x the gap to the second choice
    unsigned long long seed;
    int draws;

    __device__ __forceinline__ Row row(int index) const { return Row(rows, nullptr, index, d); }
    __device__ __forceinline__ double uniform() { return uniform_at(seed, draws++); }

    __device__ __forceinline__ double between(int index, int other,
                                              const real_t (&values)[COLUMNS]) const {
        real_t own[COLUMNS], rough = 0;
        read_row(row(index), d, own);
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) rough += term(own[c] - values[c]);
        if (rough > SMALLEST_ROUGH) return rough;
        double exact = 0.0;
        for (int column = 0; column < d; ++column)
            exact += term(row(index)[column] - row(other)[column]);
        return exact;
    }

    // A row drawn by weight x D^2, or row 0 if that is all zero. `mass` is the thread's share.
    __device__ __forceinline__ int draw(double mass) {
        const double before = block_prefix(mass, block_keys) - mass;
        double left = uniform() * block_sum(mass, block_keys) - before;
        // The last thread with mass that starts at or below the target, or else the first with
        // mass.
        const double key =
            mass > 0.0 ? (left >= 0.0 ? -1.0 - threadIdx.x : threadIdx.x) : infinity();
        int drawn = 0;
        if (block_lowest(key, threadIdx.x, block_keys, block_indices) == threadIdx.x &&
            mass > 0.0) {
            for (int index = threadIdx.x; index < n; index += THREADS) {
                const double own = weight_of(weights, index) * by_row[index];
                if (own > 0.0) drawn = index;
                if (own > 0.0 && (left -= own) < 0.0) break;
            }
        }
        return block_sum(drawn, block_indices);
    }

    // Greedy k-means++.
    __device__ __forceinline__ void place_seeds(int trials) {
        double mass = 0.0;
        for (int index = threadIdx.x; index < n; index += THREADS) {
            by_row[index] = 1.0;
            mass += weight_of(weights, index);
        }
        for (int cluster = 0; cluster < k; ++cluster) {
            int chosen = 0;
            double lowest = infinity();
            const int tried = cluster == 0 ? 1 : trials;
            for (int trial = 0; trial <= tried; ++trial) {  // the last keeps the best of the others
                const int drawn = trial < tried ? draw(mass) : chosen;
                real_t values[COLUMNS];
                read_row(row(drawn), d, values);
                double after = 0.0;
                for (int index = threadIdx.x; index < n; index += THREADS) {
                    double distance = between(index, drawn, values);
                    if (cluster > 0) distance = lesser(distance, by_row[index]);
                    if (trial == tried) by_row[index] = distance;
                    after += weight_of(weights, index) * distance;
                }
                if (trial == tried) mass = after;
                after = block_sum(after, block_keys);
                if (after < lowest) chosen = drawn;
                lowest = lesser(lowest, after);
            }
            for (int column = threadIdx.x; column < d; column += THREADS)
                centers[cluster * d + column] = row(chosen)[column];
        }
        __syncthreads();
    }

    // Lloyd, for up to `left` iterations, which it counts down, or until one would save less than
    // `least_gain` of the inertia. It ends on exact labels, their sums, and the inertia it returns.
    // Each iteration hands the farthest row to one empty cluster.
    __device__ __forceinline__ double lloyd(int& left, double relaxation, double least_gain,
                                            bool in_float32) const {
        const SmallSearch search(centers, k, d);
        const auto rounded = [&](double value) {
            return in_float32 ? float_to_double(double_to_float(value)) : value;
        };
        const auto mean = [&](int i) {
            const double* sum = search.sums + i / d * (d + 1);
            return sum[d] > 0.0 ? rounded(sum[i % d] / sum[d]) : centers[i];
        };
        for (bool is_last = left <= 0;; --left) {
            search.begin();
            double inertia = 0.0, largest = 0.0;
            int farthest = 0;
            for (int first = threadIdx.x / WARP * WARP; first < n; first += THREADS) {
                const int own = first + threadIdx.x % WARP, index = lesser(own, n - 1);
                const double weight = own < n ? weight_of(weights, index) : 0.0;
                real_t values[COLUMNS], best, second;
                const int label = search.label(row(index), values, best, second);
                const double distance = is_last || !(best > SMALLEST_ROUGH)
                                            ? row(index).exact_distance(centers + label * d, d)
                                            : best;
                inertia += weight * distance;
                if (weight > 0.0 && distance > largest) {
                    largest = distance;
                    farthest = index;
                }
                if (is_last && own < n) {
                    labels[index] = label;
                    by_row[index] = weight * (second - best);
                }
                search.add(values, label, weight, own < n);
            }
            search.end(search.sums);
            inertia = block_sum(inertia, block_keys);
            if (is_last) return inertia;

            double gain = 0.0;
            int empty = k;
            for (int i = threadIdx.x; i < k * d; i += THREADS) {
                const double weight = search.sums[i / d * (d + 1) + d];
                gain += weight * term(mean(i) - centers[i]);
                if (weight == 0.0) empty = lesser(empty, i / d);
            }
            gain = block_sum(gain, block_keys);
            empty = block_lowest(0.0, empty, block_keys, block_indices);
            farthest = block_lowest(-largest, farthest, block_keys, block_indices);
            is_last = left <= 1 || inertia == 0.0 || (gain <= least_gain * inertia && empty == k);
            const bool overshoots = relaxation != 1.0 && !is_last && 2 * gain < inertia;
            for (int i = threadIdx.x; i < k * d && inertia > 0.0; i += THREADS) {
                const double target = mean(i);
                centers[i] =
                    overshoots ? rounded(centers[i] + relaxation * (target - centers[i])) : target;
                if (i / d == empty) centers[i] = row(farthest)[i % d];
            }
            __syncthreads();
        }
    }
};

#endif
