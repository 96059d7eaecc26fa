// Copies rows: those that `listed` names, or else the first. A thread owns one value.
//
// OUT  the type of take_rows's result
#include "rows.cuh"

typedef OUT out_t;

// As the metric sees them.
extern "C" __global__ void __launch_bounds__(256, 4)
    take_rows(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
              const index_t* __restrict__ listed, index_t count, out_t* __restrict__ taken) {
    const index_t i = global_thread();
    if (i >= count * d) return;
    const double value = Row(rows, affine, listed == nullptr ? i / d : listed[i / d], d)[i % d];
    if (sizeof(out_t) == sizeof(float)) taken[i] = double_to_float(value);
    else taken[i] = value;
}

// As they are stored.
extern "C" __global__ void __launch_bounds__(256, 4)
    copy_rows(const row_t* __restrict__ rows, int d, const index_t* __restrict__ listed,
              index_t count, row_t* __restrict__ copied) {
    const index_t i = global_thread();
    if (i < count * d) copied[i] = rows[listed[i / d] * d + i % d];
}

// Fills an array of any type whose values are `word`, over and over.
extern "C" __global__ void __launch_bounds__(256, 4)
    fill_words(int word, index_t count, int* __restrict__ words) {
    if (global_thread() < count) words[global_thread()] = word;
}
