// The kernels whose cost must follow a sparse row's entries, not its columns. All are float64, so
// they need no re-check. Run summarize_centers before any that takes `summaries`.
#include "rows.cuh"

// `SparseTiles` in backends/numpy/sparse.py does the same arithmetic, in the same order.
constexpr double CANCELLED = 0x1p-10;

// Differences in the row's own columns, plus what is left of the centre's squared length.
__device__ __forceinline__ double sparse_distance(const Row& row, const double* centers,
                                                  const double* summaries, index_t cluster, int d) {
    if (!row.has_direction()) return RIGHT_ANGLE;
    const double* center = centers + cluster * d;
    double own = 0.0, faced = 0.0, filled = 0.0;
    for (int entry = 0; entry < row.values.count; ++entry) {
        const double facing = center[row.values.column_of(entry)];
        const double gap = row.transformed(row.values.value_of(entry)) - facing;
        own = __dadd_rn(own, __dmul_rn(gap, gap));
        faced = __dadd_rn(faced, __dmul_rn(facing, facing));
        filled += facing != 0.0;
    }
    if (filled == summaries[2 * cluster + 1]) return own;
    const double length = summaries[2 * cluster], distance = own + (length - faced);
    return distance < CANCELLED * length ? row.exact_distance(center, d) : distance;
}

// A thread owns a centre: its squared length, and how many of its values are not zero.
extern "C" __global__ void __launch_bounds__(32)
    summarize_centers(const double* __restrict__ centers, int k, int d,
                      double* __restrict__ summaries, const index_t* halt) {
    const index_t cluster = global_thread();
    if (halted(halt) || cluster >= k) return;
    double length = 0.0, filled = 0.0;
#pragma unroll 8
    for (int column = 0; column < d; ++column) {
        const double value = centers[cluster * d + column];
        length = __dadd_rn(length, __dmul_rn(value, value));
        filled += value != 0.0;
    }
    summaries[2 * cluster] = length;
    summaries[2 * cluster + 1] = filled;
}

// A warp owns a row; a lane, every 32nd centre. Training passes `listed`, `factors` and
// `found_scores`.
extern "C" __global__ void __launch_bounds__(128, 4)
    nearest_sparse(const row_t* __restrict__ rows, const double* __restrict__ affine,
                   const index_t* __restrict__ listed, index_t count, int d,
                   const double* __restrict__ centers, const double* __restrict__ summaries,
                   const float* __restrict__ factors, int k, int* __restrict__ found_labels,
                   double* __restrict__ found_scores, const index_t* halt) {
    const index_t place = global_thread() / WARP;
    if (halted(halt) || place >= count) return;
    const Row row(rows, affine, listed == nullptr ? place : listed[place], d);
    double best = infinity(), second = infinity();
    int own_label = k;
    for (int cluster = threadIdx.x % WARP; cluster < k; cluster += WARP) {
        const double score = sparse_distance(row, centers, summaries, cluster, d) *
                             (factors == nullptr ? 1.0f : factors[cluster]);
        second = lesser(second, greater(best, score));
        if (score < best) {
            best = score;
            own_label = cluster;
        }
    }
    double lowest = best;
    int label = own_label;
    warp_nearest(lowest, label);
    double runner_up = own_label == label ? second : best;
    warp_nearest(runner_up, own_label);
    if (threadIdx.x % WARP != 0) return;
    found_labels[place] = label;
    if (found_scores == nullptr) return;
    found_scores[2 * place] = lowest;
    found_scores[2 * place + 1] = runner_up;
}

// As residuals.cu. A thread owns a row.
extern "C" __global__ void __launch_bounds__(128, 4)
    sparse_residuals(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t n,
                     int d, const double* __restrict__ centers,
                     const double* __restrict__ summaries, const int* __restrict__ labels,
                     int keep_lower, double* __restrict__ distances) {
    const index_t number = global_thread();
    if (number >= n) return;
    const double distance =
        sparse_distance(Row(rows, affine, number, d), centers, summaries, labels[number], d);
    distances[number] = keep_lower ? lesser(distance, distances[number]) : distance;
}

// As distance_table.cu, with OUT the table's element type. A thread owns a distance.
extern "C" __global__ void __launch_bounds__(128, 4)
    sparse_table(const row_t* __restrict__ rows, const double* __restrict__ affine,
                 const index_t* __restrict__ listed, index_t count, int d,
                 const double* __restrict__ centers, const double* __restrict__ summaries, int k,
                 int as_reported, index_t row_stride, index_t center_stride,
                 OUT* __restrict__ table) {
    const index_t place = global_thread() / k, cluster = global_thread() % k;
    if (place >= count) return;
    const Row row(rows, affine, listed == nullptr ? place : listed[place], d);
    double distance = sparse_distance(row, centers, summaries, cluster, d);
    if (as_reported) distance = reported(distance);
    table[place * row_stride + cluster * center_stride] = distance;
}

// As sum_spans.cu. A block owns a span and adds its rows in turn; threads share out a row's
// entries.
extern "C" __global__ void __launch_bounds__(128, 4)
    sum_sparse_spans(const row_t* __restrict__ rows, const double* __restrict__ affine,
                     const double* __restrict__ weights, const index_t* __restrict__ listed,
                     index_t n, int d, const int* __restrict__ labels,
                     const index_t* __restrict__ order, const index_t* __restrict__ starts,
                     int span_rows, double* partials, const index_t* halt) {
    if (halted(halt)) return;
    const index_t span = blockIdx.x, begin = span * span_rows, end = lesser(n, begin + span_rows);
    for (index_t place = begin; place < end; ++place) {
        const int label = labels[order[place]];
        double* sum = partials + (span + label) * (d + 1);
        if (place == begin || place == starts[label]) {
            for (int column = threadIdx.x; column <= d; column += blockDim.x) sum[column] = 0.0;
        }
        __syncthreads();  // the line is cleared, and the previous row is in
        const index_t number = listed == nullptr ? order[place] : listed[order[place]];
        const double weight = weights == nullptr ? 1.0 : weights[number];
        const Row row(rows, affine, number, d);
        for (int entry = threadIdx.x; entry < row.values.count; entry += blockDim.x) {
            sum[row.values.column_of(entry)] +=
                weight * row.transformed(row.values.value_of(entry));
        }
        if (threadIdx.x == 0) sum[d] += weight;
    }
}
