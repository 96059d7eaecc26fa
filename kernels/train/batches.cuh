// Which rows a training batch has, and what its kernels pass to each other.
#ifndef GPUKM_BATCHES_CUH
#define GPUKM_BATCHES_CUH

#include "common.cuh"

constexpr int PROBES = 8;
// A problem's batch is cut into segments, in each of which a cluster can expect few entries. Of
// those, keep_scores lists this many for absorb_rows.
constexpr int LISTED_MEMBERS = 128;
// Each group's counter has a cache line to itself, so that their atomics do not queue together.
constexpr int COUNTER_STRIDE = 32;

// `Batches.rows` in backends/state.py, for one entry and a step within a pass. It is n or more for
// padding.
__device__ __forceinline__ index_t batch_row(const int* offsets, int batches, int run, int step,
                                             unsigned entry) {
    const unsigned stretch = entry / run, turn = static_cast<unsigned>(offsets[stretch]) + step;
    return (static_cast<index_t>(stretch) * batches + turn % batches) * run + entry % run;
}

#endif
