// Each cluster's weighted median in each column, by bisection on the values' bits.
// A block owns 8 columns of one cluster; a thread, every 32nd row of one column.
#include "rows.cuh"

constexpr int BLOCK_COLUMNS = 8, THREADS = 256;

// Keys are in the order of their values.
__device__ __forceinline__ uint64 key_of(double value) {
    const uint64 bits = __double_as_longlong(value + 0.0);
    return bits >> 63 ? (1ull << 63) - (bits << 1 >> 1) : bits | 1ull << 63;
}

__device__ __forceinline__ double value_of(uint64 key) {
    return __longlong_as_double(key >> 63 ? key << 1 >> 1 : ((1ull << 63) - key) | 1ull << 63);
}

__shared__ double partials[THREADS];

// The sum over the threads that share a column.
__device__ __forceinline__ double column_sum(double value) {
    __syncthreads();  // an earlier call may still be reading
    partials[threadIdx.x] = value;
    __syncthreads();
    double total = 0.0;
    for (int i = threadIdx.x % BLOCK_COLUMNS; i < THREADS; i += BLOCK_COLUMNS) total += partials[i];
    return total;
}

// `order` and `starts` are sort_by_label.cu's. A cluster with no weight keeps its centre.
// A launch settles the bits from `first_bit` down to `last_bit`, and leaves them in `keys`.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
    medians(const row_t* __restrict__ rows, const double* __restrict__ affine,
            const double* __restrict__ weights, int d, const index_t* __restrict__ order,
            const index_t* __restrict__ starts, int first_bit, int last_bit, uint64* keys,
            double* __restrict__ centers) {
    const int groups = (d + BLOCK_COLUMNS - 1) / BLOCK_COLUMNS;
    const index_t cluster = blockIdx.x / groups, end = starts[cluster + 1];
    const index_t begin = starts[cluster] + threadIdx.x / BLOCK_COLUMNS;
    const int column = blockIdx.x % groups * BLOCK_COLUMNS + threadIdx.x % BLOCK_COLUMNS;
    constexpr int STRIDE = THREADS / BLOCK_COLUMNS;

    double half = 0.0;
    for (index_t place = begin; place < end; place += STRIDE)
        half += weight_of(weights, order[place]);
    half = column_sum(half) / 2;
    if (half == 0.0) return;

    // The largest keys with under half, and with at most half, of the weight below them.
    uint64* own_keys = keys + 2 * (cluster * d + lesser(column, d - 1));
    uint64 lower = first_bit == 63 ? 0 : own_keys[0], upper = first_bit == 63 ? 0 : own_keys[1];
    for (int bit = first_bit; bit >= last_bit; --bit) {
        const uint64 step = 1ull << bit;
        double below_lower = 0.0, below_upper = 0.0;
#pragma unroll 4
        for (index_t place = begin; place < end; place += STRIDE) {
            const index_t number = order[place];
            const uint64 key = key_of(Row(rows, affine, number, d)[lesser(column, d - 1)]);
            below_lower += key < (lower | step) ? weight_of(weights, number) : 0.0;
            below_upper += key < (upper | step) ? weight_of(weights, number) : 0.0;
        }
        if (column_sum(below_lower) < half) lower |= step;
        if (column_sum(below_upper) <= half) upper |= step;
    }
    if (threadIdx.x >= BLOCK_COLUMNS || column >= d) return;
    own_keys[0] = lower;
    own_keys[1] = upper;
    centers[cluster * d + column] = (value_of(lower) + value_of(upper)) / 2;
}
