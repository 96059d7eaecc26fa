// One read of the rows gives each column's sum, sum of squares and range, and the first bad row.
//
// A block owns `block_columns` columns (a power of two, at most 32) of every gridDim.y-th band of
// rows, and writes one partial result. Sums are taken about row 0, which keeps a large offset out.
#include "rows.cuh"

constexpr int THREADS = 256;
enum { SUM, SQUARES, LOWEST, HIGHEST, BAD_ROW, ANCHOR, FIELDS };

extern "C" __global__ void __launch_bounds__(THREADS, 2)
    survey_columns(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t n,
                   int d, int block_columns, double largest_value, double* __restrict__ partials) {
    __shared__ double found[ANCHOR][THREADS];
    const int band_rows = THREADS / block_columns, line = threadIdx.x / block_columns;
    const int column = blockIdx.x * block_columns + threadIdx.x % block_columns;

    double sum = 0.0, squares = 0.0, lowest = infinity(), highest = -infinity();
    index_t bad_row = n;
    if (column < d) {
        const double anchor = Row(rows, affine, 0, d)[column];
#pragma unroll 4
        for (index_t number = blockIdx.y * band_rows + line; number < n;
             number += gridDim.y * band_rows) {
            const Row row(rows, affine, number, d);
            if (!(fabs(row.stored(column)) <= largest_value)) bad_row = lesser(bad_row, number);
            const double value = row[column];
            sum += value - anchor;
            squares += (value - anchor) * (value - anchor);
            lowest = lesser(lowest, value);
            highest = greater(highest, value);
        }
    }
    found[BAD_ROW][threadIdx.x] = bad_row;
    found[SUM][threadIdx.x] = sum;
    found[SQUARES][threadIdx.x] = squares;
    found[LOWEST][threadIdx.x] = lowest;
    found[HIGHEST][threadIdx.x] = highest;
    __syncthreads();
    if (line != 0 || column >= d) return;

    for (int other = threadIdx.x + block_columns; other < THREADS; other += block_columns) {
        sum += found[SUM][other];
        squares += found[SQUARES][other];
        lowest = lesser(lowest, found[LOWEST][other]);
        highest = greater(highest, found[HIGHEST][other]);
        bad_row = lesser(bad_row, static_cast<index_t>(found[BAD_ROW][other]));
    }
    double* partial = partials + (static_cast<index_t>(blockIdx.y) * d + column) * FIELDS;
    partial[SUM] = sum;
    partial[SQUARES] = squares;
    partial[LOWEST] = lowest;
    partial[HIGHEST] = highest;
    partial[BAD_ROW] = bad_row;
    partial[ANCHOR] = Row(rows, affine, 0, d)[column];
}
