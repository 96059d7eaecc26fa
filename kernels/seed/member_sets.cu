// Work on small weighted sets of rows. A block owns a set; places with weight 0 are unused.
#include "rows.cuh"

constexpr int THREADS = 256;  // also the largest set

// Where each member lies along the set's longest axis, by the power method from the `places` given.
// Threads share out the columns to build the axis, then warps share out the members to measure.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    project_sets(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
                 const index_t* __restrict__ members, const double* __restrict__ weights, int size,
                 double scale, int steps, double* axes, double* places) {
    __shared__ double pulls[THREADS];
    __shared__ double scratch[THREADS / WARP];
    const index_t first = static_cast<index_t>(blockIdx.x) * size;
    const int own = threadIdx.x, lane = threadIdx.x % WARP;
    const Row anchor(rows, affine, members[first], d);  // keeps a large offset out of the sums
    double* axis = axes + static_cast<index_t>(blockIdx.x) * d;
    const double weight = own < size ? weights[first + own] : 0.0;
    const double share = weight / fmax(block_sum(weight, scratch), 1e-300);

    for (int step = 0; step < steps; ++step) {
        const double place = own < size ? places[first + own] : 0.0;
        const double pull = share * (place - block_sum(share * place, scratch));
        pulls[own] = pull / fmax(block_sum(fabs(pull), scratch), 1e-300);
        __syncthreads();

        double length = 0.0;
        for (int column = threadIdx.x; column < d; column += THREADS) {
            const double base = anchor[column];
            double value = 0.0;
            for (int member = 0; member < size; ++member) {
                if (pulls[member] != 0.0)
                    value += pulls[member] *
                             (Row(rows, affine, members[first + member], d)[column] - base);
            }
            axis[column] = value *= scale;
            length += value * value;
        }
        length =
            fmax(sqrt(block_sum(length, scratch)), 1e-300);  // its barriers also publish the axis

        for (int member = threadIdx.x / WARP; member < size; member += THREADS / WARP) {
            const Row row(rows, affine, members[first + member], d);
            double along = 0.0;
            if (weights[first + member] > 0.0) {
                for (int column = lane; column < d; column += WARP)
                    along += (row[column] - anchor[column]) * axis[column];
            }
            along = lane_sum(along);
            if (lane == 0) places[first + member] = along / length;
        }
        __syncthreads();
    }
}

// Starts each of `clusters` afresh at the weighted mean of its set. Threads share out the columns.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    restart_centers(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
                    const index_t* __restrict__ members, const double* __restrict__ weights,
                    int size, const index_t* __restrict__ clusters,
                    const double* __restrict__ new_masses, double joining,
                    double* __restrict__ centers, double* __restrict__ masses,
                    double* __restrict__ counts, float* __restrict__ factors) {
    __shared__ double scratch[THREADS / WARP];
    const index_t first = static_cast<index_t>(blockIdx.x) * size, cluster = clusters[blockIdx.x];
    const double own_weight =
        static_cast<int>(threadIdx.x) < size ? weights[first + threadIdx.x] : 0.0;
    const double total = block_sum(own_weight, scratch),
                 used = block_sum(own_weight > 0.0 ? 1.0 : 0.0, scratch);
    double* center = centers + cluster * d;

    double length = 0.0;
    for (int column = threadIdx.x; column < d; column += THREADS) {
        double value = 0.0;
        for (int member = 0; member < size; ++member) {
            const double weight = weights[first + member];
            if (weight > 0.0)
                value += weight * Row(rows, affine, members[first + member], d)[column];
        }
        center[column] = value /= total;
        length += value * value;
    }
    length = sqrt(block_sum(length, scratch));
    for (int column = threadIdx.x; UNIT && length > 0.0 && column < d; column += THREADS)
        center[column] /= length;
    if (threadIdx.x != 0) return;
    masses[cluster] = new_masses[blockIdx.x];
    counts[2 * cluster] = counts[2 * cluster + 1] = used;
    factors[cluster] = used / (used + joining);
}
