// Lloyd's update: move_centers, then conclude_step, which decides on the device whether to go on.
#include "common.cuh"

// The fields of `status`; backends/cuda/status.py mirrors them.
enum { HALT, FOUND_EMPTY, STEPS, MOVED_COUNT, UNSETTLED_COUNT, DOUBT_COUNT };
// How a sum becomes a centre.
enum { MEAN_IN_FLOAT32, MEAN_IN_FLOAT64, UNIT_DIRECTION };

// A warp owns a cluster. `changes` receives its squared shift and the inertia that it explains.
extern "C" __global__ void __launch_bounds__(128, 6)
    move_centers(const double* __restrict__ sums, int k, int d, int rule, double stride,
                 const double* __restrict__ mean, double* __restrict__ centers,
                 double* __restrict__ changes, int* __restrict__ has_moved,
                 const index_t* __restrict__ status) {
    const index_t cluster = global_thread() / WARP;
    if (status[HALT] || status[FOUND_EMPTY] || cluster >= k) return;
    const int lane = threadIdx.x % WARP;
    const double* sum = sums + cluster * (d + 1);
    double* center = centers + cluster * d;

    double divisor = sum[d];
    if (rule == UNIT_DIRECTION) {
        double length = 0.0;
        for (int column = lane; column < d; column += WARP) length += sum[column] * sum[column];
        divisor = sqrt(lane_sum(length));
    }
    auto target = [&](int column) {
        const double mean_value = divisor > 0.0 ? sum[column] / divisor : center[column];
        return stride == 1.0 ? mean_value : center[column] + stride * (mean_value - center[column]);
    };
    double overshot_length = 1.0;
    if (rule == UNIT_DIRECTION && stride != 1.0) {
        double length = 0.0;
        for (int column = lane; column < d; column += WARP)
            length += target(column) * target(column);
        overshot_length = sqrt(lane_sum(length));
    }
    double shift = 0.0, explained = 0.0;
    bool differs = false;
    for (int column = lane; column < d; column += WARP) {
        const double before = center[column];
        double after = target(column) / overshot_length;
        if (rule == MEAN_IN_FLOAT32) after = float_to_double(double_to_float(after));
        center[column] = after;
        differs |= after != before;
        shift += (after - before) * (after - before);
        explained += (after - mean[column]) * (2 * sum[column] - sum[d] * (after + mean[column]));
    }
    shift = lane_sum(shift);
    explained = lane_sum(explained);
    differs = __any_sync(ALL_LANES, differs);
    if (lane != 0) return;
    changes[2 * cluster] = shift;
    changes[2 * cluster + 1] = explained;
    has_moved[cluster] = differs;
}

// One block. Logs the step, and lists the centres that moved unless there are over `most_moved`.
// A negative count tells the next search to cover everything.
extern "C" __global__ void __launch_bounds__(256, 4)
    conclude_step(const double* __restrict__ changes, const int* __restrict__ has_moved, int k,
                  double tolerance, int most_moved, index_t* __restrict__ moved,
                  double* __restrict__ log, int log_steps, index_t* status) {
    __shared__ double scratch[256 / WARP];
    __shared__ index_t moved_count;
    const bool is_stopped = status[HALT] || status[FOUND_EMPTY];
    if (threadIdx.x == 0) moved_count = 0;
    __syncthreads();  // all have read the status before thread 0 changes it
    if (is_stopped) {
        if (threadIdx.x == 0) status[HALT] = 1;
        return;
    }
    double shift = 0.0, explained = 0.0;
    for (int cluster = threadIdx.x; cluster < k; cluster += blockDim.x) {
        shift += changes[2 * cluster];
        explained += changes[2 * cluster + 1];
        // The list's order varies from run to run, but exact labels do not depend on it.
        if (has_moved[cluster]) moved[claim_place(&moved_count)] = cluster;
    }
    shift = block_sum(shift, scratch);
    explained = block_sum(explained, scratch);
    if (threadIdx.x != 0) return;
    double* entry = log + 2 * (status[STEPS]++ % log_steps);
    entry[0] = shift;
    entry[1] = explained;
    const bool prunes = moved_count <= most_moved;
    status[MOVED_COUNT] = prunes ? moved_count : -1;
    status[UNSETTLED_COUNT] = prunes ? 0 : -1;
    status[DOUBT_COUNT] = 0;
    status[HALT] = shift <= tolerance;
}
