// Reads a row several columns at a time, in loads of up to 16 bytes.
//
// VECTOR  columns in a load. It divides d, and the rows are aligned to it. May be left out.
#ifndef GPUKM_VECTORS_CUH
#define GPUKM_VECTORS_CUH

#include "rows.cuh"

#ifndef VECTOR
#define VECTOR 1
#endif

template <typename T>
struct alignas(VECTOR * sizeof(T) < 16 ? VECTOR * sizeof(T) : 16) Vector {
    T values[VECTOR];
};

template <typename T>
__device__ __forceinline__ Vector<T> vector_at(const T* first) {
    return *reinterpret_cast<const Vector<T>*>(first);
}

template <typename T>
__device__ __forceinline__ Vector<double> widened(const Stored<T>& row, int column) {
    const Vector<T> stored = vector_at(row.values + column);
    Vector<double> wide;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) wide.values[i] = to_double(number(stored.values[i]));
    return wide;
}

__device__ __forceinline__ Vector<double> widened(const Stored<sparse>& row, int column) {
    return {row[column]};
}

// As the metric sees them.
__device__ __forceinline__ Vector<double> columns_of(const Row& row, int column) {
    Vector<double> seen = widened(row.values, column);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) seen.values[i] = row.transformed(seen.values[i]);
    return seen;
}

// Calls emit(column, sum) once for each of d sums of `count` terms. adder_at(column) gives a
// function that adds a term's WIDTH columns from there to an array. The whole block must call;
// `parts` is shared memory for WIDTH values of each thread's. Threads left over share out the terms
// too.
template <int WIDTH, typename AdderAt, typename Emit>
__device__ __forceinline__ void add_up(int d, int count, double* parts, AdderAt adder_at,
                                       Emit emit) {
    const int lanes = lesser(static_cast<int>(blockDim.x), d / WIDTH), ways = blockDim.x / lanes;
    const int way = threadIdx.x / lanes, stretch = lanes * WIDTH;
    for (int first = 0; first < d; first += stretch) {
        const int column = first + threadIdx.x % lanes * WIDTH;
        double total[WIDTH] = {};
        if (way < ways && column < d) {
            const auto add = adder_at(column);
#pragma unroll 4
            for (int term = way; term < count; term += ways) add(total, term);
        }
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) parts[threadIdx.x * WIDTH + i] = total[i];
        __syncthreads();
#pragma unroll 1
        for (int own = threadIdx.x; own < lesser(stretch, d - first); own += blockDim.x) {
            double sum = 0.0;
#pragma unroll 1
            for (int other = 0; other < ways; ++other) sum += parts[other * stretch + own];
            emit(first + own, sum);
        }
        __syncthreads();
    }
}

// `add_up` for weights[m] x row indices[m], less the `anchor` row if that is not negative.
template <typename Emit>
__device__ __forceinline__ void add_up_rows(const row_t* rows, const double* affine, int d,
                                            const index_t* indices, const double* weights,
                                            int count, index_t anchor, double* parts, Emit emit) {
    const auto adder_at = [=](int column) {
        Vector<double> base = {};
        if (anchor >= 0) base = columns_of(Row(rows, affine, anchor, d), column);
        return [=](double* total, int member) {
            const Vector<double> own = columns_of(Row(rows, affine, indices[member], d), column);
#pragma unroll
            for (int i = 0; i < VECTOR; ++i)
                total[i] += weights[member] * (own.values[i] - base.values[i]);
        };
    };
    add_up<VECTOR>(d, count, parts, adder_at, emit);
}

#endif
