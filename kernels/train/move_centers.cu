// Lloyd's update: move_centers, then conclude_step, which decides on the device whether to go on.
// `PlainSteps` in kmeans/lloyd.py gives the rules. Both act on the problems whose state is `due`.
#include "common.cuh"

// A problem's state, and its fields in `progress`; backends/state.py mirrors them.
enum { RUNNING, STOPPED, HAS_EMPTY };
enum { STATE, ITERATIONS, INERTIA, MOST_ITERATIONS, TOLERANCE, SCATTER, FIELDS };
// How a sum becomes a centre.
enum { MEAN_IN_FLOAT32, MEAN_IN_FLOAT64, UNIT_DIRECTION };

constexpr double ESTIMATE_ROUNDING = 1e-9;

// A cluster's mean, as it will be stored. The whole warp must construct it.
struct Mean {
    const double *sum, *center;
    double weight, length;
    int rule;

    __device__ __forceinline__ Mean(const double* sum, const double* center, int d, int rule)
        : sum(sum), center(center), weight(sum[d]), length(1.0), rule(rule) {
        if (rule != UNIT_DIRECTION || !(weight > 0.0)) return;
        length = 0.0;
        for (int column = threadIdx.x % WARP; column < d; column += WARP)
            length += sum[column] / weight * (sum[column] / weight);
        length = sqrt(lane_sum(length));
    }

    __device__ __forceinline__ double rounded(double value) const {
        return rule == MEAN_IN_FLOAT32 ? float_to_double(double_to_float(value)) : value;
    }

    __device__ __forceinline__ double operator[](int column) const {
        if (!(weight > 0.0 && length > 0.0)) return center[column];
        return rule == UNIT_DIRECTION ? sum[column] / weight / length
                                      : rounded(sum[column] / weight);
    }
};

// A warp owns a cluster. `changes` receives its mean's squared shift and the inertia that it
// explains.
extern "C" __global__ void __launch_bounds__(128, 4)
    move_centers(const double* __restrict__ sums, index_t clusters, int k, int d, int rule,
                 double relaxation, const double* __restrict__ origins, double* centers,
                 double* __restrict__ changes, int* __restrict__ has_moved, int due,
                 const double* __restrict__ progress, const index_t* __restrict__ found_empty) {
    const index_t cluster = global_thread() / WARP, problem = cluster / k;
    if (cluster >= clusters || progress[problem * FIELDS + STATE] != due || found_empty[problem])
        return;
    const int lane = threadIdx.x % WARP;
    double* center = centers + cluster * d;
    const Mean mean(sums + cluster * (d + 1), center, d, rule);
    const auto relaxed = [&](int column) {
        return __dadd_rn(center[column], __dmul_rn(relaxation, mean[column] - center[column]));
    };
    double length = 1.0;
    if (rule == UNIT_DIRECTION && relaxation != 1.0) {
        length = 0.0;
        for (int column = lane; column < d; column += WARP)
            length += relaxed(column) * relaxed(column);
        length = sqrt(lane_sum(length));
    }
    double shift = 0.0, explained = 0.0;
    bool differs = false;
    for (int column = lane; column < d; column += WARP) {
        const double before = center[column], after = mean[column];
        const double origin = origins[problem * d + column];
        center[column] = relaxation == 1.0 ? after : mean.rounded(relaxed(column) / length);
        differs |= after != before || center[column] != before;
        shift += (after - before) * (after - before);
        explained += (after - origin) * (2 * mean.sum[column] - mean.weight * (after + origin));
    }
    shift = lane_sum(shift);
    explained = lane_sum(explained);
    differs = __any_sync(ALL_LANES, differs);
    if (lane != 0) return;
    changes[2 * cluster] = shift;
    changes[2 * cluster + 1] = explained;
    has_moved[cluster] = differs;
}

// A block owns a problem. The last to leave the `running` count sets `halt`.
//
// With `moved`, it lists the centres that moved, unless there are over `most_moved`. A negative
// count tells the next search to cover everything. The first problem's inertias go to the ring
// `log`.
extern "C" __global__ void __launch_bounds__(256, 2)
    conclude_step(const double* __restrict__ sums, int k, int d, int rule, double relaxation,
                  double gain, double* centers, const double* __restrict__ changes,
                  const int* __restrict__ has_moved, int due, double* progress,
                  index_t* found_empty, double* __restrict__ log, int log_steps, int most_moved,
                  index_t* __restrict__ moved, index_t* moved_count, index_t* unsettled_count,
                  index_t* ambiguous_count, index_t* running, index_t* halt) {
    __shared__ double scratch[256 / WARP];
    __shared__ index_t listed;
    double* own = progress + static_cast<index_t>(blockIdx.x) * FIELDS;
    const index_t first = static_cast<index_t>(blockIdx.x) * k;
    const bool is_due = own[STATE] == due, has_empty = found_empty[blockIdx.x];
    const double earlier = own[INERTIA], iterations = own[ITERATIONS] + 1;
    if (threadIdx.x == 0) listed = 0;
    __syncthreads();  // all have read the state before thread 0 changes it
    if (threadIdx.x == 0) found_empty[blockIdx.x] = 0;
    if (threadIdx.x == 0 && blockIdx.x == 0) *ambiguous_count = 0;
    if (!is_due) return;

    int state = HAS_EMPTY;
    if (!has_empty) {
        double shift = 0.0, explained = 0.0;
        for (index_t cluster = first + threadIdx.x; cluster < first + k; cluster += blockDim.x) {
            shift += changes[2 * cluster];
            explained += changes[2 * cluster + 1];
            // The list's order varies from run to run, but exact labels do not depend on it.
            if (moved != nullptr && has_moved[cluster]) moved[claim_place(&listed)] = cluster;
        }
        shift = block_sum(shift, scratch);
        const double inertia = own[SCATTER] - block_sum(explained, scratch);
        const bool is_slow = gain > 0.0 && inertia > ESTIMATE_ROUNDING * own[SCATTER] &&
                             earlier - inertia < gain * inertia;
        const bool stops = shift <= own[TOLERANCE] || iterations >= own[MOST_ITERATIONS] || is_slow;
        state = stops ? STOPPED : RUNNING;
        if (threadIdx.x == 0) {
            own[ITERATIONS] = iterations;
            own[INERTIA] = inertia;
            if (blockIdx.x == 0) log[static_cast<index_t>(iterations - 1) % log_steps] = inertia;
            if (moved != nullptr) *moved_count = listed <= most_moved ? listed : -1;
            if (moved != nullptr) *unsettled_count = listed <= most_moved ? 0 : -1;
        }
    }
    if (state == STOPPED && relaxation != 1.0) {  // a run ends on the means themselves
        for (index_t cluster = first + threadIdx.x / WARP; cluster < first + k;
             cluster += 256 / WARP) {
            double* center = centers + cluster * d;
            const Mean mean(sums + cluster * (d + 1), center, d, rule);
            for (int column = threadIdx.x % WARP; column < d; column += WARP)
                center[column] = mean[column];
        }
    }
    if (threadIdx.x != 0) return;
    own[STATE] = state;
    if (state != RUNNING && atomicAdd(reinterpret_cast<unsigned long long*>(running), ~0ull) == 1)
        *halt = 1;
}
