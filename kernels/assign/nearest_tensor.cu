// The fp16 and int8 filters: labels each row that has a clear nearest centre, and lists the rest.
// tensor_tile.cuh says what a block, a warp and a thread own; blockIdx.y is the problem.
#include "assign/tensor_tile.cuh"

// The words of `watch`, which count rows over all of a fit's int8 passes.
enum { SCORED, CROWDED, AMBIGUOUS };
constexpr index_t TRIAL_ROWS = 4096;  // that int8 scores before it is judged

// Whether so many rows have needed more work that int8 does not pay. The answer then stays.
__device__ __forceinline__ bool is_dropped(const volatile index_t* watch, float crowded_cost,
                                           float ambiguous_cost) {
    const index_t scored = watch[SCORED];
    const float cost = watch[CROWDED] * crowded_cost + watch[AMBIGUOUS] * ambiguous_cost;
    return scored >= TRIAL_ROWS && cost > scored;
}

// Hands this block's scores over. The last of a tile's blocks to arrive gets true, and everyone's
// scores in `found`. No block waits for another.
__device__ __forceinline__ bool merge_ranges(TileScores& found, int ranges, float* partials,
                                             int* arrivals) {
    const int own = blockIdx.x % ranges, row = threadIdx.x;
    TileScores* tile = reinterpret_cast<TileScores*>(partials) + (blockIdx.x - own);
    tile[own].copy(row, found);
    if (!is_last_to_arrive(arrivals + blockIdx.x / ranges, ranges)) return false;
    found.copy(row, tile[0]);
#pragma unroll 1
    for (int range = 1; range < ranges; ++range) found.merge(row, tile[range]);
    return true;
}

// Covers `count` rows of each problem, or the *listed_count that `listed` names if that is not
// negative, from `first_place` on. `uppers` and `others`, if given, receive bounds for
// nearest_moved.cu.
//
// Adjacent blocks share a tile of rows and take `range_k` centres each. With several ranges, fewer
// rows are in use at once, so that they stay in L2, and few rows can still fill the card.
//
// INT8 takes the steps, and lists as `crowded` the rows with two candidates in one bucket: another
// pass in fp16 costs them less than measuring a whole bucket. Once dropped, it lists every row. A
// row's cost is a multiple of what int8 saves on one.
extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
    nearest_tensor(const half_t* __restrict__ rows, const float* __restrict__ row_biases,
                   const float* __restrict__ row_error_bounds, index_t count, index_t first_number,
                   index_t first_place, int width, const index_t* __restrict__ listed,
                   const index_t* __restrict__ listed_count, const half_t* __restrict__ centers,
                   const float* __restrict__ center_biases,
                   const float* __restrict__ center_error_bounds, int padded_k, int ranges,
                   int range_k, float* partials, int* arrivals, int* __restrict__ labels,
                   float* __restrict__ uppers, float* __restrict__ others, index_t* ambiguous_count,
                   index_t* __restrict__ ambiguous_rows, int* __restrict__ bucket_candidates,
                   const float* __restrict__ row_steps, const float* __restrict__ center_steps,
                   index_t* __restrict__ crowded, index_t* crowded_count, index_t* watch,
                   float crowded_cost, float ambiguous_cost, const index_t* halt) {
    __shared__ index_t numbers[TILE_ROWS];
    __shared__ float biases[(1 + INT8) * TILE_ROWS];
    __shared__ int tile_rows;  // in shared memory, because scoring needs every register
    __shared__ bool is_idle;
    if (halted(halt)) return;
    const bool is_listed = listed != nullptr && *listed_count >= 0;
    const index_t first = first_place + static_cast<index_t>(blockIdx.x / ranges) * TILE_ROWS;
    const index_t left = (is_listed ? *listed_count : count) - first;
    if (left <= 0) return;

    const index_t place = first + lesser<index_t>(threadIdx.x, left - 1);  // spare lines repeat
    numbers[threadIdx.x] = is_listed ? listed[place] : blockIdx.y * count + place;
    biases[threadIdx.x] = row_biases[numbers[threadIdx.x]];
    if (INT8) biases[INT8 * TILE_ROWS + threadIdx.x] = row_steps[numbers[threadIdx.x]];
    if (threadIdx.x == 0) tile_rows = lesser<index_t>(left, TILE_ROWS);
    if (INT8 && threadIdx.x == 0) is_idle = is_dropped(watch, crowded_cost, ambiguous_cost);
    __syncthreads();
    if (INT8 && is_idle) {
        if (threadIdx.x < left) crowded[claim_place(crowded_count)] = numbers[threadIdx.x];
        return;
    }

    const int range_start = blockIdx.x % ranges * range_k;
    const index_t start = static_cast<index_t>(blockIdx.y) * padded_k + range_start;
    TileScores& found = score_tile<false>(rows, numbers, biases, centers + start * width,
                                          center_biases + start, INT8 ? center_steps : nullptr,
                                          lesser(range_k, padded_k - range_start), width);
    if (!INT8 && ranges > 1) {
#pragma unroll
        for (int c = 0; c < BUCKETS; ++c) found.center[c][threadIdx.x] += range_start;
        if (!merge_ranges(found, ranges, partials, arrivals)) return;
    }
    if (threadIdx.x >= tile_rows) return;

    const index_t row = numbers[threadIdx.x], number = first_number + row;
    const auto leader = found.leader(threadIdx.x);
    const index_t packed_center = static_cast<index_t>(blockIdx.y) * padded_k + leader.center;
    const float upper = leader.best + row_error_bounds[row] + center_error_bounds[packed_center];
    const bool is_clear = leader.second > upper;
    labels[number] = leader.center;
    if (uppers != nullptr) {
        uppers[number] = upper;
        others[number] = is_clear ? leader.second : leader.best;
    }
    if (INT8) claim_place(watch + SCORED);
    if (INT8 && found.is_crowded(threadIdx.x, upper)) {
        crowded[claim_place(crowded_count)] = row;
        claim_place(watch + CROWDED);
    } else if (!is_clear) {
        found.record_ambiguous(threadIdx.x, upper, number, ambiguous_count, ambiguous_rows,
                               bucket_candidates);
        if (INT8) claim_place(watch + AMBIGUOUS);
    }
}
