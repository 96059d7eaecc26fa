// Exact labels for the rows that a filter left in doubt. A warp owns a row.
#include "assign/doubts.cuh"
#include "rows.cuh"

// Calls `visit` for the row's candidates: all of them, or every `lanes`-th from `lane`.
template <typename Visitor>
__device__ __forceinline__ void each_candidate(const int* candidates, int k, int lane, int lanes,
                                               Visitor visit) {
    for (int c = lane; c < CLASSES; c += lanes) {
        if (candidates[c] >= 0 && candidates[c] < k) visit(candidates[c]);
    }
    for (int c = 0; c < CLASSES; ++c) {
        if (candidates[c] != WHOLE_CLASS) continue;
        for (int center = c + CLASSES * lane; center < k; center += CLASSES * lanes) visit(center);
    }
}

extern "C" __global__ void __launch_bounds__(128, 4)
    recheck(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t n, int d,
            const double* __restrict__ centers, int k, const index_t* __restrict__ doubt_count,
            const index_t* __restrict__ doubt_rows, const int* __restrict__ doubt_candidates,
            int* __restrict__ labels, const index_t* halt) {
    if (halted(halt)) return;
    const int lane = threadIdx.x % WARP;
    const index_t count = *doubt_count;
    for (index_t place = global_thread() / WARP; place < count; place += grid_threads() / WARP) {
        const index_t number = doubt_rows[place];
        const Row row(rows, affine, number, d);
        const double* problem_centers = centers + number / n * k * d;
        const int* candidates = doubt_candidates + place * CLASSES;

        // A long row is shared out among the lanes, which reads it faster but adds in another
        // order.
        double nearest = infinity(), second = infinity();
        int label = k;
        if (d >= WARP && row.has_direction()) {
            each_candidate(candidates, k, 0, 1, [&](int center) {
                const double* values = problem_centers + static_cast<index_t>(center) * d;
                double distance = 0.0;
#pragma unroll 4
                for (int column = lane; column < d; column += WARP)
                    distance += term(row[column] - values[column]);
                distance = lane_sum(distance);
                second = lesser(second, greater(nearest, distance));
                label = distance < nearest ? center : label;
                nearest = lesser(nearest, distance);
            });
        }
        if (!(second > direct_threshold(nearest, d))) {
            nearest = infinity();
            label = k;
            each_candidate(candidates, k, lane, WARP, [&](int center) {
                const double distance =
                    row.exact_distance(problem_centers + static_cast<index_t>(center) * d, d);
                if (distance < nearest || (distance == nearest && center < label)) {
                    nearest = distance;
                    label = center;
                }
            });
            warp_nearest(nearest, label);
        }
        if (lane == 0) labels[number] = label;
    }
}
