// Starting centres for palettes; `PoolRows` in backends/pixels.py gives the method. A block owns an
// image, and its threads share out the forks and then the cells. The steps that must go in order
// are short, and one thread takes them.
#include "color/colors.cuh"

constexpr int THREADS = 256;
constexpr int SUMS = 5;  // a weight, and four coordinates

struct alignas(32) Cell {
    float mean[4], weight, cost;
    int partner;
    int ranked;  // the cell whose cost has this cell's index as its rank
};

__device__ __forceinline__ float squared_gap(const Cell& a, const Cell& b) {
    float total = 0;
#pragma unroll
    for (int c = 0; c < 4; ++c) total += (a.mean[c] - b.mean[c]) * (a.mean[c] - b.mean[c]);
    return total;
}

// Ward's cost: how much the squared error grows if two cells become one.
__device__ __forceinline__ float merge_cost(const Cell& a, const Cell& b) {
    return squared_gap(a, b) * (a.weight * b.weight / (a.weight + b.weight));
}

__device__ __forceinline__ Cell cell_between(const index_t* prefix, int first, int last) {
    Cell cell = {};
    cell.weight = prefix[last * SUMS] - prefix[first * SUMS];
#pragma unroll
    for (int c = 0; c < 4; ++c)
        cell.mean[c] = (prefix[last * SUMS + 1 + c] - prefix[first * SUMS + 1 + c]) / cell.weight;
    return cell;
}

// The first of `count` pools whose key is above `limit`.
__device__ __forceinline__ int first_key_above(const uint32* codes, int count, index_t limit) {
    int low = 0;
    while (low < count) {
        const int middle = (low + count) / 2;
        if (key_of(codes[middle]) > limit) count = middle;
        else low = middle + 1;
    }
    return low;
}

// Merges the cheapest pairs that share no cell, closes the gaps, and returns how many are left.
__device__ __forceinline__ int merge_pairs(Cell* cells, int count, int quota) {
    for (int rank = 0, merged = 0; rank < lesser(2 * quota, count) && merged < quota; ++rank) {
        Cell& kept = cells[cells[rank].ranked];
        if (kept.partner < 0 || cells[kept.partner].partner < 0) continue;
        Cell& gone = cells[kept.partner];
        kept.weight += gone.weight;
#pragma unroll
        for (int c = 0; c < 4; ++c)
            kept.mean[c] += (gone.mean[c] - kept.mean[c]) * (gone.weight / kept.weight);
        gone.weight = 0;
        kept.partner = gone.partner = -1;
        ++merged;
    }
    int left = 0;
    for (int i = 0; i < count; ++i)
        if (cells[i].weight > 0) cells[left++] = cells[i];
    return left;
}

// Each image has `length` rows of d values. Its scratch is `length` + 1 rows of `prefix`, `length`
// of `costs`, and eight words of `table` for each of `most_cells`.
extern "C" __global__ void __launch_bounds__(256, 2)
    seed_palettes(const uint32* __restrict__ codes, const float* __restrict__ points,
                  const double* __restrict__ weights, const index_t* __restrict__ sizes, int length,
                  int d, int k, int most_cells, index_t* prefix, int* costs, int* table,
                  float* __restrict__ seeds) {
    __shared__ int scratch[THREADS / WARP];
    __shared__ int cell_count;
    const index_t image = blockIdx.x;
    const int pools = sizes[2 * image], rows = sizes[2 * image + 1];
    codes += image * length;
    points += image * length * d;
    weights += image * length;
    prefix += image * (length + 1) * SUMS;
    costs += image * length;
    Cell* cells = reinterpret_cast<Cell*>(table) + image * most_cells;

    if (threadIdx.x < SUMS) {
        const int column = threadIdx.x;
        index_t total = prefix[column] = 0;
#pragma unroll 8
        for (int row = 0; row < rows; ++row) {
            const float value = column == 0 ? 1 : column <= d ? points[row * d + column - 1] : 0;
            total += static_cast<index_t>(weights[row]) * static_cast<int>(value);
            prefix[(row + 1) * SUMS + column] = total;
        }
    }
    __syncthreads();

    // The cost of the fork before each row, as a float's bits, which sort as it does.
    for (int row = 1 + threadIdx.x; row < rows; row += THREADS) {
        float cost = infinity();  // fixed colours are cells of their own
        if (row < pools) {
            const uint32 key = key_of(codes[row]);
            const uint32 below = 0xffffffffu >> __clz(key ^ key_of(codes[row - 1]));
            const int first = first_key_above(codes, pools, static_cast<index_t>(key & ~below) - 1);
            const int last = first_key_above(codes, pools, key | below);
            cost = merge_cost(cell_between(prefix, first, row), cell_between(prefix, row, last));
        }
        costs[row] = __float_as_int(cost);
    }

    // The highest limit that the wanted number of costs reach, a bit at a time.
    const int wanted = lesser(most_cells, rows) - 1;
    const auto count_from = [&](int limit) {
        int found = 0;
        for (int row = 1 + threadIdx.x; row < rows; row += THREADS) found += costs[row] >= limit;
        return block_sum(found, scratch);
    };
    int limit = 0;
    for (int bit = 1 << 30; bit > 0 && wanted > 0; bit /= 2)
        if (count_from(limit | bit) >= wanted) limit |= bit;
    int ties = wanted - count_from(limit + 1);
    if (threadIdx.x == 0) {
        int count = 0, first = 0;
        for (int row = 1; row <= rows; ++row) {
            if (row == rows || costs[row] > limit || (costs[row] == limit && ties-- > 0)) {
                cells[count++] = cell_between(prefix, first, row);
                first = row;
            }
        }
        cell_count = count;
    }
    __syncthreads();

    for (int count = cell_count; count > k; count = cell_count) {
        for (int i = threadIdx.x; i < count; i += THREADS) {
            float lowest = infinity();
            int partner = 0;
            for (int other = 0; other < count; ++other) {
                const float cost = merge_cost(cells[i], cells[other]);
                if (cost < lowest && other != i) {
                    lowest = cost;
                    partner = other;
                }
            }
            cells[i].cost = lowest;
            cells[i].partner = partner;
        }
        __syncthreads();
        for (int i = threadIdx.x; i < count; i += THREADS) {
            const float own = cells[i].cost;
            int rank = 0;
            for (int other = 0; other < count; ++other)
                rank += cells[other].cost < own || (cells[other].cost == own && other < i);
            cells[rank].ranked = i;
        }
        __syncthreads();
        if (threadIdx.x == 0) {
            const int extra = count - k;  // as merge_count in backends/pixels.py
            cell_count = merge_pairs(cells, count, lesser(extra, greater(extra / 2, k / 16 + 1)));
        }
        __syncthreads();
    }
    for (int i = threadIdx.x; i < k * d; i += THREADS)
        seeds[image * k * d + i] = cells[i / d].mean[i % d];
}
