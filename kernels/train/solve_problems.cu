// A small problem's whole fit in one block: seeding, Lloyd, and exact labels.
// problem.cuh and small_rows.cuh say what a thread and a warp own.
#include "train/problem.cuh"
#include "assign/small_rows.cuh"

// With no `uniforms`, it starts from `centers`.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    solve_problems(const row_t* __restrict__ rows, const double* __restrict__ weights, int n, int d,
                   int k, const double* __restrict__ uniforms, int trials, double* nearest,
                   int max_iter, double gain, double stride, int in_float32, double* centers,
                   int* __restrict__ labels, double* __restrict__ inertias) {
    const Problem problem(rows, weights, n, d, centers, k);
    if (uniforms != nullptr)
        problem.seed(uniforms + Problem::own(k * trials), trials, nearest + Problem::own(n));

    const SmallSearch search(problem.centers, k, d);
    for (int left = max_iter;; --left) {  // the pass with none left only labels
        search.begin();
        Errors errors;
        const int lane = threadIdx.x % WARP;
        for (int first = threadIdx.x - lane; first < n; first += THREADS) {
            const bool is_present = first + lane < n;
            const int number = lesser(first + lane, n - 1);
            const double weight = is_present ? weight_of(problem.weights, number) : 0.0;
            const Row row = problem.row(number);
            real_t values[COLUMNS], rough;
            const int label = search.label(row, values, rough);
            const bool is_rough = left > 0 && rough > 0x1p-100f;  // lower, it may have underflowed
            errors.add(number, is_rough ? rough : row.exact_distance(search.centers + label * d, d),
                       weight);
            if (left > 0) search.add(values, label, weight, is_present);
            else if (is_present) labels[Problem::own(n) + number] = label;
        }
        if (left == 0) {
            const double inertia = block_sum(errors.total, scratch);
            if (threadIdx.x == 0) inertias[blockIdx.x] = inertia;
            return;
        }
        search.end(search.sums);
        __syncthreads();
        if (problem.move(search.sums, errors, gain, left > 1 ? stride : 1.0, in_float32)) left = 1;
    }
}
