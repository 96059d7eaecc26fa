// Scores every row against only the centres that moved, and lists the rows whose label might
// change. tensor_tile.cuh says what a block, a warp and a thread own.
#include "assign/tensor_tile.cuh"

// `uppers` bounds each row's distance to its own centre from above, and `others` its distance to
// any other from below. Both still hold for the centres that stood still.
extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
    nearest_moved(const half_t* __restrict__ rows, const float* __restrict__ row_biases,
                  const float* __restrict__ row_error_bounds, index_t n, int width,
                  const half_t* __restrict__ centers, const float* __restrict__ center_biases,
                  const float* __restrict__ center_error_bounds, const index_t* __restrict__ moved,
                  const index_t* __restrict__ moved_count, const int* __restrict__ has_moved,
                  const int* __restrict__ labels, float* __restrict__ uppers,
                  float* __restrict__ others, index_t* __restrict__ unsettled,
                  index_t* unsettled_count, const index_t* halt) {
    __shared__ index_t numbers[TILE_ROWS];
    __shared__ float biases[TILE_ROWS];
    if (halted(halt) || *moved_count <= 0) return;

    const index_t row = lesser(global_thread(), n - 1);
    numbers[threadIdx.x] = row;
    biases[threadIdx.x] = row_biases[row];
    __syncthreads();

    const TileScores& found = score_tile<false>(rows, numbers, biases, centers, center_biases,
                                                nullptr, static_cast<int>(*moved_count), width);
    if (global_thread() >= n) return;

    const auto leader = found.leader(threadIdx.x);
    const int label = labels[row];
    const bool own_leads = moved[leader.center] == label;
    const float rivals = own_leads ? leader.second : leader.best;
    others[row] = lesser(others[row], rivals);
    if (own_leads)
        uppers[row] = leader.best + row_error_bounds[row] + center_error_bounds[leader.center];
    // A centre that stood still already beat all the others that stood still.
    const bool is_settled =
        has_moved[label] ? own_leads && uppers[row] < others[row] : uppers[row] < rivals;
    if (!is_settled) unsettled[claim_place(unsettled_count)] = row;
}
