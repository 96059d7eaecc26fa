// How a filter hands the rows it cannot decide to recheck.cu.
//
// Centre j is in bucket j % BUCKETS, and one thread of a filter follows one bucket of one row. An
// ambiguous row records, for each bucket, its only candidate, or NO_CANDIDATE, or WHOLE_BUCKET.
#ifndef GPUKM_AMBIGUOUS_CUH
#define GPUKM_AMBIGUOUS_CUH

#include "common.cuh"

constexpr int BUCKETS = 8;
constexpr int NO_CANDIDATE = -1;
constexpr int WHOLE_BUCKET = -2;

// One row's lowest two scores in each bucket, laid out so that threads on adjacent rows do not
// share a bank.
template <typename T, int ROWS>
struct BucketScores {
    T best[BUCKETS][ROWS];
    T second[BUCKETS][ROWS];
    int center[BUCKETS][ROWS];

    struct Leader {
        T best, second;
        int center;
    };

    __device__ __forceinline__ Leader leader(int row) const {
        Leader found = {best[0][row], second[0][row], center[0][row]};
#pragma unroll
        for (int c = 1; c < BUCKETS; ++c) {
            const T score = best[c][row];
            found.second = lesser(lesser(found.second, second[c][row]), greater(found.best, score));
            if (score < found.best) {
                found.best = score;
                found.center = center[c][row];
            }
        }
        return found;
    }

    // These two read from other blocks, so past the cache.
    __device__ __forceinline__ void copy(int row, const volatile BucketScores& from) {
#pragma unroll
        for (int c = 0; c < BUCKETS; ++c) {
            best[c][row] = from.best[c][row];
            second[c][row] = from.second[c][row];
            center[c][row] = from.center[c][row];
        }
    }

    __device__ __forceinline__ void merge(int row, const volatile BucketScores& from) {
#pragma unroll
        for (int c = 0; c < BUCKETS; ++c) {
            const T score = from.best[c][row], runner_up = from.second[c][row];
            second[c][row] =
                lesser(lesser(second[c][row], runner_up), greater(best[c][row], score));
            if (score < best[c][row]) {
                best[c][row] = score;
                center[c][row] = from.center[c][row];
            }
        }
    }

    // For training, which takes the leader on trust.
    __device__ __forceinline__ void report(int row, index_t place, int* labels,
                                           double* scores) const {
        const Leader found = leader(row);
        labels[place] = found.center;
        scores[2 * place] = found.best;
        scores[2 * place + 1] = found.second;
    }

    __device__ __forceinline__ bool is_crowded(int row, T threshold) const {
        bool found = false;
#pragma unroll
        for (int c = 0; c < BUCKETS; ++c) found |= !(second[c][row] > threshold);
        return found;
    }

    __device__ __forceinline__ void record_ambiguous(int row, T threshold, index_t row_number,
                                                     index_t* ambiguous_count,
                                                     index_t* ambiguous_rows,
                                                     int* bucket_candidates) const {
        const index_t place = claim_place(ambiguous_count);
        ambiguous_rows[place] = row_number;
#pragma unroll
        for (int c = 0; c < BUCKETS; ++c) {
            const int only = best[c][row] > threshold ? NO_CANDIDATE : center[c][row];
            bucket_candidates[place * BUCKETS + c] =
                second[c][row] > threshold ? only : WHOLE_BUCKET;
        }
    }
};

#endif
