// For small d and k: sums by label with no sort, as one partial sum a block for add_partials.cu.
// small_rows.cuh says what a thread and a warp own.
#include "assign/small_rows.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    sum_small_rows(const row_t* __restrict__ rows, const double* __restrict__ affine,
                   const double* __restrict__ weights, index_t n, int d,
                   const int* __restrict__ labels, int k, double* __restrict__ partials) {
    const SmallSums sums(k, d);
    sums.clear();
    const int lane = threadIdx.x % WARP;
    for (index_t first = global_thread() - lane; first < n; first += grid_threads()) {
        const index_t index = lesser(first + lane, n - 1);
        real_t values[COLUMNS];
        read_row(Row(rows, affine, index, d), d, values);
        sums.add(values, labels[index], weight_of(weights, index), first + lane < n);
    }
    sums.end(partials + static_cast<index_t>(blockIdx.x) * sums.cells);
}
