// Exact labels for the rows that a filter left in doubt. A warp owns a row; a lane, a candidate.
#include "doubts.cuh"
#include "rows.cuh"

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

        double nearest = infinity();
        int label = k;
        auto consider = [&](int center) {
            const double distance =
                row.exact_distance(problem_centers + static_cast<index_t>(center) * d, d);
            if (distance < nearest || (distance == nearest && center < label)) {
                nearest = distance;
                label = center;
            }
        };
        if (lane < CLASSES && candidates[lane] >= 0 && candidates[lane] < k)
            consider(candidates[lane]);
        for (int c = 0; c < CLASSES; ++c) {
            if (candidates[c] != WHOLE_CLASS) continue;
            for (int center = c + CLASSES * lane; center < k; center += CLASSES * WARP)
                consider(center);
        }
        warp_nearest(nearest, label);
        if (lane == 0) labels[number] = label;
    }
}
