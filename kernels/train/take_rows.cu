// Copies chosen rows. A thread owns one value.
#include "rows.cuh"

// As the metric sees them, in float64.
extern "C" __global__ void __launch_bounds__(256, 4)
    take_rows(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
              const index_t* __restrict__ listed, index_t count, double* __restrict__ taken) {
    const index_t i = global_thread();
    if (i < count * d) taken[i] = Row(rows, affine, listed[i / d], d)[i % d];
}

// As they are stored.
extern "C" __global__ void __launch_bounds__(256, 4)
    copy_rows(const row_t* __restrict__ rows, int d, const index_t* __restrict__ listed,
              index_t count, row_t* __restrict__ copied) {
    const index_t i = global_thread();
    if (i < count * d) copied[i] = rows[listed[i / d] * d + i % d];
}
