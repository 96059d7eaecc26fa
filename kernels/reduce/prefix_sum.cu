// prefix[i] = the sum of the first i values, for i up to `count`. A block owns one of several
// arrays that lie end to end, and a thread owns a run.
//
// Runs are joined one after another, not in a tree. So in floating point, too, the result never
// falls, and it stays level across a zero.
//
// VALUE  the element type
#include "common.cuh"

typedef VALUE value_t;
constexpr int THREADS = 256;

extern "C" __global__ void __launch_bounds__(THREADS)
    prefix_sum(const value_t* __restrict__ values, index_t count, value_t* __restrict__ prefix,
               const index_t* halt) {
    __shared__ value_t run_totals[THREADS];
    if (halted(halt)) return;
    values += blockIdx.x * count;
    prefix += blockIdx.x * (count + 1);
    const index_t run = (count + THREADS - 1) / THREADS;
    const index_t begin = lesser(threadIdx.x * run, count), end = lesser(begin + run, count);

    value_t running = 0;
#pragma unroll 4
    for (index_t i = begin; i < end; ++i) running += values[i];
    run_totals[threadIdx.x] = running;
    __syncthreads();

    value_t before = 0;
#pragma unroll 4
    for (int thread = 0; thread < static_cast<int>(threadIdx.x); ++thread)
        before += run_totals[thread];
    running = 0;
#pragma unroll 4
    for (index_t i = begin; i < end; ++i) {
        running += values[i];
        prefix[i + 1] = before + running;
    }
    if (threadIdx.x == 0) prefix[0] = 0;
}
