// The fp16 and int8 filters: labels each row that has a clear nearest centre, and lists the rest.
// tensor_tile.cuh says what a block, a warp and a thread own; blockIdx.y is the problem.
#include "assign/tensor_tile.cuh"

// Covers `count` rows of each problem, or the *listed_count that `listed` names if that is not
// negative. `uppers` and `others`, if given, receive bounds for nearest_moved.cu.
//
// INT8 takes the steps, and lists as `crowded` the rows with two candidates in one class: another
// pass in fp16 costs them less than measuring a whole class.
extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
    nearest_tensor(const half_t* __restrict__ rows, const float* __restrict__ row_floors,
                   const float* __restrict__ row_slacks, index_t count, index_t first_number,
                   int width, const index_t* __restrict__ listed,
                   const index_t* __restrict__ listed_count, const half_t* __restrict__ centers,
                   const float* __restrict__ center_floors, const float* __restrict__ center_slacks,
                   int padded_k, int* __restrict__ labels, float* __restrict__ uppers,
                   float* __restrict__ others, index_t* doubt_count,
                   index_t* __restrict__ doubt_rows, int* __restrict__ doubt_candidates,
                   const float* __restrict__ row_steps, const float* __restrict__ center_steps,
                   index_t* __restrict__ crowded, index_t* crowded_count, const index_t* halt) {
    __shared__ index_t numbers[TILE_ROWS];
    __shared__ float floors[(1 + INT8) * TILE_ROWS];
    if (halted(halt)) return;
    const bool is_listed = listed != nullptr && *listed_count >= 0;
    const index_t present = is_listed ? *listed_count : count;
    if (static_cast<index_t>(blockIdx.x) * TILE_ROWS >= present) return;

    const index_t place = lesser(global_thread(), present - 1);  // spare lines repeat the last row
    const index_t row = is_listed ? listed[place] : blockIdx.y * count + place;
    numbers[threadIdx.x] = row;
    floors[threadIdx.x] = row_floors[row];
    if (INT8) floors[INT8 * TILE_ROWS + threadIdx.x] = row_steps[row];
    __syncthreads();

    const index_t first_center = static_cast<index_t>(blockIdx.y) * padded_k;
    const TileScores& found = score_tile<false>(
        rows, numbers, floors, centers + first_center * width, center_floors + first_center,
        INT8 ? center_steps : nullptr, padded_k, width);
    if (global_thread() >= present) return;

    const auto leader = found.leader(threadIdx.x);
    const float upper = leader.best + row_slacks[row] + center_slacks[first_center + leader.center];
    const bool is_clear = leader.second > upper;
    const index_t number = first_number + row;
    labels[number] = leader.center;
    if (uppers != nullptr) {
        uppers[number] = upper;
        others[number] = is_clear ? leader.second : leader.best;
    }
    if (INT8 && found.is_crowded(threadIdx.x, upper)) {
        crowded[claim_place(crowded_count)] = row;
    } else if (!is_clear) {
        found.record_doubt(threadIdx.x, upper, number, doubt_count, doubt_rows, doubt_candidates);
    }
}
