// Exact answers from a table of approximate distances: each row's nearest few centres, or all the
// pairs within reach. A warp owns a row; a lane, every 32nd centre.
//
// OUT  the table's element type
#include "assign/error_bounds.cuh"

typedef OUT out_t;

constexpr int WARPS = 4;

// One row's line of the table. With error bounds it holds tensor_table.cu's scores, in `unit`.
// Without, it holds direct distances, which for sparse rows are the exact ones.
struct Line {
    const out_t* scores;
    const float* center_error_bounds;
    double row_error_bound, unit;
    Row row;
    const double* centers;
    int d;

    __device__ __forceinline__ double low(int center) const {
        const out_t score = scores[center];
        if (!row.has_direction()) return RIGHT_ANGLE;
        return center_error_bounds == nullptr ? score - (direct_threshold(score, d) - score)
                                              : score * unit;
    }

    __device__ __forceinline__ double high(int center) const {
        if (!row.has_direction()) return RIGHT_ANGLE;
        if (center_error_bounds == nullptr) return direct_threshold(scores[center], d);
        const double error_bound = row_error_bound + center_error_bounds[center];
        return error_bound < UNBOUNDED ? (scores[center] + error_bound) * unit : infinity();
    }

    __device__ __forceinline__ double exact(int center) const {
        if (is_sparse<row_t>) return scores[center];
        return row.exact_distance(centers + static_cast<index_t>(center) * d, d);
    }
};

// The lowest (key, centre) pairs so far, in order. The whole warp must call each method.
struct SortedList {
    double* keys;
    int* centers;
    int size;
    double worst;
    int worst_center;

    __device__ __forceinline__ void clear() {
        __syncwarp();
        worst = infinity();
        worst_center = 0x7fffffff;
        for (int place = threadIdx.x % WARP; place < size; place += WARP) {
            keys[place] = worst;
            centers[place] = worst_center;
        }
        __syncwarp();
    }

    __device__ __forceinline__ static bool precedes(double key, int center, double other_key,
                                                    int other_center) {
        return key < other_key || (key == other_key && center < other_center);
    }

    __device__ __forceinline__ void insert(double key, int center) {
        // From the end, 32 places at a time: each entry that follows the new one moves up by one.
        for (int place = size - WARP + threadIdx.x % WARP;; place -= WARP) {
            const bool moves = place >= 0 && precedes(key, center, keys[place], centers[place]);
            const double lower_key = moves && place > 0 ? keys[place - 1] : 0.0;
            const int lower_center = moves && place > 0 ? centers[place - 1] : 0;
            const bool is_here = place == 0 || !precedes(key, center, lower_key, lower_center);
            __syncwarp();
            if (moves) {
                keys[place] = is_here ? key : lower_key;
                centers[place] = is_here ? center : lower_center;
            }
            if (__any_sync(ALL_LANES, !moves || is_here)) break;
        }
        __syncwarp();
        worst = keys[size - 1];
        worst_center = centers[size - 1];
    }

    // Each lane offers one pair, or none.
    __device__ __forceinline__ void offer(bool is_offered, double key, int center) {
        for (;;) {
            is_offered = is_offered && precedes(key, center, worst, worst_center);
            const int lane = __ffs(__ballot_sync(ALL_LANES, is_offered)) - 1;
            if (lane < 0) return;
            insert(__shfl_sync(ALL_LANES, key, lane), __shfl_sync(ALL_LANES, center, lane));
            is_offered = is_offered && lane != static_cast<int>(threadIdx.x) % WARP;
        }
    }
};

// The table covers `count` rows from number `first`. Centres rank by distance plus `offsets`.
extern "C" __global__ void __launch_bounds__(WARPS* WARP, 4)
    select_nearest(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
                   index_t first, index_t count, const double* __restrict__ centers, int k,
                   const out_t* __restrict__ table, index_t stride,
                   const float* __restrict__ row_error_bounds,
                   const float* __restrict__ center_error_bounds, double unit,
                   const double* __restrict__ offsets, int wanted, double* distances,
                   int* indices) {
    __shared__ int queues[WARPS][2 * WARP];
    const index_t place = global_thread() / WARP, number = first + place;
    if (place >= count) return;
    const int lane = threadIdx.x % WARP;
    const Line line = {table + place * stride,
                       center_error_bounds,
                       row_error_bounds == nullptr ? 0.0 : row_error_bounds[place],
                       unit,
                       Row(rows, affine, number, d),
                       centers,
                       d};
    auto offset = [&](int center) { return offsets == nullptr ? 0.0 : offsets[center]; };
    SortedList list = {distances + number * wanted, indices + number * wanted, wanted};

    list.clear();
    for (int start = 0; start < k; start += WARP) {
        const int center = lesser(start + lane, k - 1);
        list.offer(start + lane < k, line.high(center) + offset(center), center);
    }
    const double reach = list.worst;

    // Candidates queue up, so that a whole warp of them is measured at once.
    list.clear();
    int* queue = queues[threadIdx.x / WARP];
    int queued = 0;
    for (int start = 0; start < k || queued > 0; start += WARP) {
        const int center = start + lane;
        const bool is_candidate = center < k && line.low(center) + offset(center) <= reach;
        const unsigned candidates = __ballot_sync(ALL_LANES, is_candidate);
        if (is_candidate) queue[queued + __popc(candidates & ((1u << lane) - 1))] = center;
        queued += __popc(candidates);
        if (queued < WARP && start + WARP < k) continue;
        __syncwarp();
        const bool has_one = lane < queued;
        const int own = has_one ? queue[queued - 1 - lane] : 0;
        list.offer(has_one, has_one ? line.exact(own) + offset(own) : 0.0, own);
        queued = greater(queued - WARP, 0);
        __syncwarp();
    }
}

// Lists the (row, centre) pairs within the centre's reach, in any order. *found counts them all,
// but only `most` are written. With `row_groups`, each group has its own k reaches, and each row
// adds its offset to them.
extern "C" __global__ void __launch_bounds__(WARPS* WARP, 4)
    list_pairs(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
               index_t first, index_t count, const double* __restrict__ centers, int k,
               const out_t* __restrict__ table, index_t stride,
               const float* __restrict__ row_error_bounds,
               const float* __restrict__ center_error_bounds, double unit,
               const double* __restrict__ reaches, const int* __restrict__ row_groups,
               const double* __restrict__ row_offsets, index_t most, index_t* found,
               index_t* __restrict__ pairs) {
    const index_t place = global_thread() / WARP;
    if (place >= count) return;
    const Line line = {table + place * stride,
                       center_error_bounds,
                       row_error_bounds == nullptr ? 0.0 : row_error_bounds[place],
                       unit,
                       Row(rows, affine, first + place, d),
                       centers,
                       d};
    const double offset = row_groups == nullptr ? 0.0 : row_offsets[first + place];
    if (row_groups != nullptr) reaches += static_cast<index_t>(row_groups[first + place]) * k;
    for (int center = threadIdx.x % WARP; center < k; center += WARP) {
        const double reach = offset + reaches[center];
        if (line.low(center) > reach) continue;
        if (line.high(center) > reach && line.exact(center) > reach) continue;
        const index_t slot = claim_place(found);
        if (slot >= most) return;
        pairs[slot] = (first + place) * k + center;
    }
}
