// The filter for cards without the tensor-core path, and for narrow rows: direct differences.
// direct_tile.cuh says what a block and a thread own; blockIdx.y is the problem. A block takes
// every gridDim.x-th tile.
#include "assign/direct_tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    nearest_tiled(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t n,
                  int d, const double* __restrict__ centers, int k, int* __restrict__ labels,
                  index_t* ambiguous_count, index_t* __restrict__ ambiguous_rows,
                  int* __restrict__ bucket_candidates, const index_t* halt) {
    __shared__ index_t numbers[TILE_ROWS];
    __shared__ DirectTiles tiles;
    __shared__ BucketScores<real_t, TILE_ROWS> found;
    if (halted(halt)) return;
    for (index_t first = blockIdx.x * index_t(TILE_ROWS); first < n;
         first += gridDim.x * index_t(TILE_ROWS)) {
        const index_t place = first + threadIdx.x;
        if (threadIdx.x < TILE_ROWS) numbers[threadIdx.x] = blockIdx.y * n + lesser(place, n - 1);
        search_tile(found, tiles, rows, affine, numbers, d,
                    centers + static_cast<index_t>(blockIdx.y) * k * d, nullptr, k);
        if (threadIdx.x >= TILE_ROWS || place >= n) continue;

        const index_t number = numbers[threadIdx.x];
        const auto leader = found.leader(threadIdx.x);
        const bool has_direction = Row(rows, affine, number, d).has_direction();
        const real_t threshold = direct_threshold(leader.best, d);
        labels[number] = has_direction ? leader.center : 0;
        if (has_direction && !(leader.second > threshold)) {
            found.record_ambiguous(threadIdx.x, threshold, number, ambiguous_count, ambiguous_rows,
                                   bucket_candidates);
        }
    }
}
