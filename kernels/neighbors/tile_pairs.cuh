// What both filters over listed tiles share: a block's tile, and the exact re-check of a pair.
#ifndef GPUKM_TILE_PAIRS_CUH
#define GPUKM_TILE_PAIRS_CUH

#include "rows.cuh"

// A range of the listed rows, by a range of centres. Neither is empty.
struct PairTile {
    index_t start;
    int row_count, first_center, center_stop;

    __device__ __forceinline__ explicit PairTile(const index_t* all_bounds) {
        const index_t* bounds = all_bounds + 4 * static_cast<index_t>(blockIdx.x);
        start = bounds[0];
        row_count = bounds[1] - bounds[0];
        first_center = bounds[2];
        center_stop = bounds[3];
    }

    // Lines past the last row repeat it.
    __device__ __forceinline__ index_t row_on(int line, const index_t* listed) const {
        return listed[start + lesser(line, row_count - 1)];
    }

    __device__ __forceinline__ bool has(int line, int center) const {
        return line < row_count && center >= first_center && center < center_stop;
    }
};

// The pairs within reach, as row x k + centre, in any order. Only `most` are written; *found goes
// above that if there are more.
struct PairList {
    const row_t* rows;
    const double* affine;
    const double* centers;
    int d, k;
    double reach;
    index_t most;
    index_t* found;
    index_t* pairs;
    bool is_full = false;

    __device__ __forceinline__ void offer(index_t row, int center) {
        if (is_full) return;
        const double* values = centers + static_cast<index_t>(center) * d;
        if (Row(rows, affine, row, d).exact_distance(values, d) > reach) return;
        const index_t slot = claim_place(found);
        is_full = slot >= most;
        if (!is_full) pairs[slot] = row * k + center;
    }
};

#endif
