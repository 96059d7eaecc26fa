// The two-level search of a training batch: choose_groups, sort_pairs in groups.cu, and then
// score_batch_tensor. A pair is an entry of the batch and one of its PROBES groups.
// tensor_tile.cuh says what a block, a warp and a thread own.
//
// With `is_gathered`, the packed rows are the batch's own, and otherwise those of all rows.
#include "assign/tensor_tile.cuh"
#include "train/batches.cuh"

// The nearest groups are picked from the best few of each bucket. That misses one only if it is
// behind as many others of its bucket, which is so for about 1 in 80 of them.
constexpr int KEPT = 3;
constexpr int INDEX_MASK = 1023;  // a key's low bits, which hold a group's index in its bucket
constexpr int NO_KEY = 0x7fffffff;
constexpr float PADDING_SCORE = 1e37f;

// Lists the batch as list_batch does, and gives each entry its nearest coarse centroids. The group
// of its last label is always among them. A pair's rank in its group has no fixed order, and no
// score depends on it.
extern "C" __global__ void __launch_bounds__(THREADS, 256 / THREADS)
    choose_groups(const half_t* __restrict__ rows, const float* __restrict__ row_biases,
                  int is_gathered, int width, const int* __restrict__ offsets, index_t count,
                  int batches, int run, int step, index_t n, const double* __restrict__ weights,
                  const half_t* __restrict__ centers, const float* __restrict__ center_biases,
                  const float* __restrict__ center_factors, int groups,
                  const int* __restrict__ labels, int k, const int* __restrict__ center_groups,
                  index_t* __restrict__ listed, double* __restrict__ batch_weights,
                  int* __restrict__ pair_groups, int* __restrict__ pair_ranks, int* pair_counts) {
    __shared__ index_t indices[TILE_ROWS];
    __shared__ float biases[TILE_ROWS];
    {
        const index_t entry = lesser(global_thread(), count - 1);
        const index_t own = batch_row(offsets, batches, run, step, entry), row = lesser(own, n - 1);
        if (global_thread() < count) {
            listed[entry] = row;
            batch_weights[entry] = own < n ? weight_of(weights, row) : 0.0;
        }
        indices[threadIdx.x] = is_gathered ? entry : row;
        biases[threadIdx.x] = row_biases[indices[threadIdx.x]];
    }
    __syncthreads();

    int keys[THREAD_ROWS][KEPT];
#pragma unroll
    for (int i = 0; i < THREAD_ROWS * KEPT; ++i) keys[i / KEPT][i % KEPT] = NO_KEY;
    walk_tiles<true>(rows, indices, biases, centers, center_biases, center_factors, groups, width,
                     [&](int tile, int r, auto score) {
#pragma unroll
                         for (int slot = 0; slot < SLOTS; ++slot) {
                             int key = __float_as_int(score(slot)) & ~INDEX_MASK;
                             key |= tile * SLOTS + slot;
#pragma unroll
                             for (int rank = 0; rank < KEPT; ++rank) {
                                 const int lower = lesser(keys[r][rank], key);
                                 key = greater(keys[r][rank], key);
                                 keys[r][rank] = lower;
                             }
                         }
                     });

    __syncthreads();  // every warp has finished with the tiles
    const auto candidates = reinterpret_cast<int (*)[TILE_ROWS]>(dynamic_shared_memory());
#pragma unroll
    for (int r = 0; r < THREAD_ROWS; ++r) {
#pragma unroll
        for (int rank = 0; rank < KEPT; ++rank)
            candidates[rank * BUCKETS + thread_bucket(r)][thread_line(r)] = keys[r][rank];
    }
    __syncthreads();
    // Worked out afresh, or the compiler would hold two registers through the walk, and spill.
    const index_t entry = static_cast<index_t>(blockIdx.x) * THREADS + threadIdx.x;
    if (entry >= count) return;

    const int last_group = labels[entry] < k ? center_groups[labels[entry]] : -1;
    bool lacks_last = last_group >= 0;
#pragma unroll 1
    for (int probe = 0; probe < PROBES; ++probe) {
        int best = 0;
#pragma unroll 4
        for (int other = 1; other < KEPT * BUCKETS; ++other)
            if (candidates[other][threadIdx.x] < candidates[best][threadIdx.x]) best = other;
        const int key = candidates[best][threadIdx.x];
        candidates[best][threadIdx.x] = NO_KEY;
        int group = (key & INDEX_MASK) * BUCKETS + best % BUCKETS;
        if (key > __float_as_int(PADDING_SCORE)) group = -1;
        lacks_last &= group != last_group;
        if (probe == PROBES - 1 && lacks_last) group = last_group;
        pair_groups[entry * PROBES + probe] = group;
        if (group >= 0)
            pair_ranks[entry * PROBES + probe] = atomicAdd(pair_counts + group * COUNTER_STRIDE, 1);
    }
}
