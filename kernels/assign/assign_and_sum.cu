// Labels the rows, and writes one partial sum a block for add_partials.cu.
// small_rows.cuh says what a thread and a warp own; blockIdx.y is the problem.
#include "assign/small_rows.cuh"

// With no `partials`, it only labels.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    assign_and_sum(const row_t* __restrict__ rows, const double* __restrict__ affine,
                   const double* __restrict__ weights, index_t n, int d,
                   const double* __restrict__ centers, int k, int* __restrict__ labels,
                   double* __restrict__ partials, const index_t* halt) {
    if (halted(halt)) return;
    const SmallSearch search(centers + static_cast<index_t>(blockIdx.y) * k * d, k, d);
    search.begin();
    const int lane = threadIdx.x % WARP;
    for (index_t first = global_thread() - lane; first < n; first += grid_threads()) {
        const bool is_present = first + lane < n;
        const index_t index = blockIdx.y * n + lesser(first + lane, n - 1);
        real_t values[COLUMNS], best, second;
        const int label = search.label(Row(rows, affine, index, d), values, best, second);
        if (is_present) labels[index] = blockIdx.y * k + label;
        if (partials != nullptr) search.add(values, label, weight_of(weights, index), is_present);
    }
    if (partials == nullptr) return;
    const index_t block = static_cast<index_t>(blockIdx.y) * gridDim.x + blockIdx.x;
    search.end(partials + block * search.cells);
}
