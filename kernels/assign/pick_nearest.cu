// Exact labels for a few rows, from their table of direct distances. A block owns a row.
#include "rows.cuh"

constexpr int THREADS = 256;

// A row with a NaN or a value beyond `largest_value` gets the label -1.
extern "C" __global__ void __launch_bounds__(THREADS)
    pick_nearest(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
                 const double* __restrict__ centers, int k, const real_t* __restrict__ table,
                 double largest_value, int* __restrict__ labels) {
    __shared__ double keys[THREADS / WARP];
    __shared__ int indices[THREADS / WARP];
    const Row row(rows, affine, blockIdx.x, d);
    table += static_cast<index_t>(blockIdx.x) * k;
    int bad = 0, best = threadIdx.x % k;
    for (int column = threadIdx.x; column < d; column += THREADS)
        bad |= !(fabs(row.stored(column)) <= largest_value);
    if (block_sum(bad, indices) > 0) {
        if (threadIdx.x == 0) labels[blockIdx.x] = -1;
        return;
    }
    for (int center = threadIdx.x; center < k; center += THREADS)
        if (table[center] < table[best]) best = center;
    const real_t threshold =
        direct_threshold(table[block_lowest(table[best], best, keys, indices)], d);

    double nearest = infinity();
    best = k;
    for (int center = threadIdx.x; center < k; center += THREADS) {
        if (table[center] > threshold) continue;
        const double distance = row.exact_distance(centers + static_cast<index_t>(center) * d, d);
        if (distance < nearest) {
            nearest = distance;
            best = center;
        }
    }
    best = block_lowest(nearest, best, keys, indices);
    if (threadIdx.x == 0) labels[blockIdx.x] = best;
}
