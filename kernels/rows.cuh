// Reads rows of any element type as the metric sees them, and defines the exact distance.
//
// ROW        the stored element type, or `sparse`
// UNIT       1 if each row has an (offset, factor) pair in `affine` that gives it length 1
// MANHATTAN  1 to add absolute differences, not squared ones; may be left out
// REAL       the type of direct differences: float only if that holds rows and centres exactly
#ifndef GPUKM_ROWS_CUH
#define GPUKM_ROWS_CUH

#include "common.cuh"

struct float16 {
    half_t bits;
};
struct bfloat16 {
    unsigned short bits;
};
typedef float float32;
typedef double float64;
typedef signed char int8;
typedef unsigned char uint8;
typedef short int16;
typedef unsigned short uint16;
typedef int int32;
typedef unsigned uint32;
typedef long long int64;
typedef unsigned long long uint64;

// Sparse rows lie in one array of words. Word i says where row i's entries start, word i + 1 where
// they end. An entry is two words: its column, then the bits of its float64 value.
struct sparse {
    index_t word;
};

#ifndef MANHATTAN
#define MANHATTAN 0
#endif

typedef ROW row_t;
template <typename T>
constexpr bool is_sparse = false;
template <>
inline constexpr bool is_sparse<sparse> = true;
#ifdef REAL
typedef REAL real_t;
#endif

// A row with no direction is at right angles to every centre.
constexpr double RIGHT_ANGLE = 2.0;

// One column's part of a distance.
__device__ __forceinline__ float term(float gap) { return MANHATTAN ? fabsf(gap) : gap * gap; }
__device__ __forceinline__ double term(double gap) { return MANHATTAN ? fabs(gap) : gap * gap; }

// A distance as users see it.
template <typename T>
__device__ __forceinline__ T reported(T distance) {
    return MANHATTAN ? distance : UNIT ? distance / 2 : sqrt(distance);
}

template <typename T>
__device__ __forceinline__ T number(T value) {
    return value;
}
__device__ __forceinline__ float number(float16 value) { return half_to_float(value.bits); }
__device__ __forceinline__ float number(bfloat16 value) {
    return __uint_as_float(static_cast<unsigned>(value.bits) << 16);
}

template <typename T>
__device__ __forceinline__ double to_double(T value) {
    return static_cast<double>(value);
}
__device__ __forceinline__ double to_double(float value) { return float_to_double(value); }

template <typename T>
struct Stored {
    const T* values;

    __device__ __forceinline__ Stored(const T* rows, index_t row, int d) : values(rows + row * d) {}
    __device__ __forceinline__ auto operator[](int column) const { return number(values[column]); }
};

template <>
struct Stored<sparse> {
    const sparse* words;
    int count;

    __device__ __forceinline__ Stored(const sparse* rows, index_t row, int)
        : words(rows + rows[row].word), count((rows[row + 1].word - rows[row].word) / 2) {}

    __device__ __forceinline__ int column_of(int entry) const { return words[2 * entry].word; }
    __device__ __forceinline__ double value_of(int entry) const {
        return __longlong_as_double(words[2 * entry + 1].word);
    }

    // A search, so kernels off the hot path need no sparse twin.
    __device__ __forceinline__ double operator[](int column) const {
        int low = 0, high = count;
        while (low < high) {
            const int middle = (low + high) / 2;
            if (column_of(middle) < column) low = middle + 1;
            else high = middle;
        }
        return low < count && column_of(low) == column ? value_of(low) : 0.0;
    }
};

struct Row {
    Stored<row_t> values;
    double offset, factor;

    __device__ __forceinline__ Row(const row_t* rows, const double* affine, index_t row, int d)
        : values(rows, row, d),
          offset(UNIT ? affine[2 * row] : 0.0),
          factor(UNIT ? affine[2 * row + 1] : 1.0) {}

    __device__ __forceinline__ double stored(int column) const { return to_double(values[column]); }

    __device__ __forceinline__ double transformed(double value) const {
        return UNIT ? __dmul_rn(value - offset, factor) : value;
    }

    __device__ __forceinline__ double operator[](int column) const {
        return transformed(stored(column));
    }

    template <typename T>
    __device__ __forceinline__ T as(int column) const {
        if (sizeof(T) == sizeof(double)) return static_cast<T>((*this)[column]);
        return static_cast<T>(values[column]);
    }

    __device__ __forceinline__ bool has_direction() const { return !UNIT || factor != 0.0; }

    // The distance that decides labels. The intrinsics forbid fused multiply-adds, so this rounds
    // exactly as the NumPy backend does.
    __device__ __forceinline__ double exact_distance(const double* center, int d) const {
        if (!has_direction()) return RIGHT_ANGLE;
        double total = 0.0;
#pragma unroll 4
        for (int column = 0; column < d; ++column) {
            const double gap = (*this)[column] - center[column];
            total = __dadd_rn(total, MANHATTAN ? fabs(gap) : __dmul_rn(gap, gap));
        }
        return total;
    }
};

// No centre whose direct distance in T is above this can beat the one at `best`.
template <typename T>
__device__ __forceinline__ T direct_threshold(T best, int d) {
    const T rounding = sizeof(T) == sizeof(float) ? T(0x1p-24) : T(0x1p-52);
    const T underflow = sizeof(T) == sizeof(float) ? T(0x1p-96) : T(0x1p-1000);
    return best * (T(1) + T(3 * d + 12) * rounding) + underflow;
}

#endif
