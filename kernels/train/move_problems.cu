// What stacked problems need besides the usual search and sums, if they do not fit on chip.
// problem.cuh says what a block and a thread own.
#include "train/problem.cuh"

extern "C" __global__ void __launch_bounds__(512, 1)
    seed_problems(const row_t* __restrict__ rows, const double* __restrict__ weights, int n, int d,
                  int k, const double* __restrict__ uniforms, int trials, double* nearest,
                  double* centers) {
    Problem(rows, weights, n, d, centers, k)
        .seed(uniforms + Problem::own(k * trials), trials, nearest + Problem::own(n));
}

// Numbers the clusters across problems, and readies the next search. A thread owns a row.
extern "C" __global__ void __launch_bounds__(256, 4)
    number_clusters(const int* __restrict__ labels, index_t count, int n, int k,
                    int* __restrict__ clusters, index_t* doubt_count) {
    const index_t number = global_thread();
    if (number < count) clusters[number] = number / n * k + labels[number];
    if (number == 0) *doubt_count = 0;
}

// Totals each problem's `distances`, and with `sums` moves the centres of those still running.
// With no `distances`, it only moves centres to their means.
extern "C" __global__ void __launch_bounds__(512, 1)
    move_problems(const row_t* __restrict__ rows, const double* __restrict__ weights, int n, int d,
                  int k, const double* __restrict__ sums, const double* __restrict__ distances,
                  double gain, double stride, int in_float32, double* centers, int* has_stopped,
                  double* __restrict__ inertias) {
    if (has_stopped != nullptr && has_stopped[blockIdx.x]) return;
    const Problem problem(rows, weights, n, d, centers, k);
    Errors errors;
    for (int number = threadIdx.x; distances != nullptr && number < n; number += blockDim.x)
        errors.add(number, distances[Problem::own(n) + number], weight_of(problem.weights, number));
    if (sums == nullptr) {
        const double inertia = block_sum(errors.total, scratch);
        if (threadIdx.x == 0) inertias[blockIdx.x] = inertia;
        return;
    }
    const bool stops =
        problem.move(sums + Problem::own(k) * (d + 1), errors, gain, stride, in_float32);
    if (threadIdx.x == 0 && has_stopped != nullptr) has_stopped[blockIdx.x] = stops;
}
