// One read of the rows gives each column's sum, sum of squares and range, and the first bad row.
//
// A block owns `lanes` vectors (a power of two, at most 32) of every gridDim.y-th band of rows, and
// writes one partial result. Sums are taken about row 0, which keeps a large offset out.
//
// REAL  float to add in pairs of floats, since consumer cards are up to 64 times slower in float64.
//       The host must then see that the range was one whose squares a float holds.
#include "vectors.cuh"

constexpr int THREADS = 256;
enum { SUM, SQUARES, LOWEST, HIGHEST, BAD_ROW, ZERO_NORM_ROW, ANCHOR, FIELDS };

// Knuth's two-sum: `high` becomes the rounded sum, and what was rounded off goes to `low`.
__device__ __forceinline__ void add_exactly(float& high, float& low, float value) {
    const float sum = __fadd_rn(high, value), taken = sum - high;
    low += (high - (sum - taken)) + (value - taken);
    high = sum;
}

// A double as the sum of two floats.
struct Pair {
    float high, low;

    __device__ __forceinline__ Pair(double value) : high(value), low(value - high) {}
};

// Turns a row's stored values into those that the metric sees, and what rounding left out of them.
struct Scaler {
    Row row;
    Pair offset, factor;
    bool is_narrow;  // whether pairs of floats lose no more here than they do in the sums

    __device__ __forceinline__ Scaler(const Row& row)
        : row(row),
          offset(row.offset),
          factor(row.factor),
          is_narrow(factor.high > 0x1p-60f && factor.high < 0x1p60f &&
                    fabsf(offset.high) * factor.high < 8.0f) {}

    __device__ __forceinline__ void apply(double& value, double&) const {
        value = row.transformed(value);
    }
    __device__ __forceinline__ void apply(float& value, float& rest) const {
        if (!is_narrow) {
            const Pair seen(row.transformed(to_double(value)));
            value = seen.high;
            rest = seen.low;
            return;
        }
        float gap = value, gap_rest = -offset.low;
        add_exactly(gap, gap_rest, -offset.high);
        value = __fmul_rn(gap, factor.high);
        rest = fmaf(gap_rest, factor.high, fmaf(gap, factor.low, fmaf(gap, factor.high, -value)));
    }
};

template <typename T>
struct Sums {
    double sum = 0.0, squares = 0.0;

    __device__ __forceinline__ void add(double value, double, double anchor) {
        sum += value - anchor;
        squares += (value - anchor) * (value - anchor);
    }
    __device__ __forceinline__ void renormalize() {}
    __device__ __forceinline__ double operator[](int field) const {
        return field == SUM ? sum : squares;
    }
};

// Good to about 2^-44, so that rows give the same fit in one block as in many.
template <>
struct Sums<float> {
    float high[2] = {}, low[2] = {};

    __device__ __forceinline__ void add(float value, float rest, float anchor) {
        add_exactly(value, rest, -anchor);
        const float square = __fmul_rn(value, value);
        low[SUM] += rest;
        low[SQUARES] += fmaf(2 * value + rest, rest, fmaf(value, value, -square));
        add_exactly(high[SUM], low[SUM], value);
        add_exactly(high[SQUARES], low[SQUARES], square);
    }
    __device__ __forceinline__ void renormalize() {
#pragma unroll
        for (int field = SUM; field <= SQUARES; ++field) {
            const float carried = low[field];
            low[field] = 0.0f;
            add_exactly(high[field], low[field], carried);
        }
    }
    __device__ __forceinline__ double operator[](int field) const {
        return to_double(high[field]) + to_double(low[field]);
    }
};

__device__ __forceinline__ double merged(int field, double a, double b) {
    return field <= SQUARES ? a + b : field == HIGHEST ? greater(a, b) : lesser(a, b);
}

extern "C" __global__ void __launch_bounds__(THREADS, VECTOR > 4 ? 1 : 2)
    column_moments(const row_t* __restrict__ rows, const double* __restrict__ affine, index_t n,
                   int d, int lanes, double largest_value, double* __restrict__ partials) {
    constexpr bool IS_NARROW = sizeof(real_t) == sizeof(float);
    constexpr int AHEAD = 4;  // loads in flight
    __shared__ double found[ANCHOR][THREADS];
    const int column = (blockIdx.x * lanes + threadIdx.x % lanes) * VECTOR;
    const index_t band_rows = THREADS / lanes, stride = gridDim.y * band_rows;
    const real_t largest = IS_NARROW ? 0x1.fffffep127 : largest_value;

    Sums<real_t> sums[VECTOR];
    real_t anchors[VECTOR], lowest[VECTOR], highest[VECTOR];
    index_t bad_row = n, zero_norm_row = n;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
        const Row row(rows, affine, 0, d);
        const int own = lesser(column + i, d - 1);
        anchors[i] = UNIT ? real_t(row[own]) : row.as<real_t>(own);
        lowest[i] = highest[i] = anchors[i];
    }
    const index_t end = column < d ? n : 0;
    for (index_t first = blockIdx.y * band_rows + threadIdx.x / lanes; first < end;
         first += AHEAD * stride) {
        Vector<row_t> loaded[AHEAD];
#pragma unroll
        for (int turn = 0; turn < AHEAD; ++turn)
            loaded[turn] = vector_at(rows + lesser(first + turn * stride, n - 1) * d + column);
#pragma unroll 1
        for (index_t index = first; index < lesser(n, first + AHEAD * stride); index += stride) {
            const Row row(rows, affine, index, d);
            const Scaler scaler(row);
            bool is_good = true;
#pragma unroll
            for (int i = 0; i < VECTOR; ++i) {
                const auto stored = number(loaded[0].values[i]);
                real_t value = IS_NARROW ? real_t(stored) : real_t(to_double(stored));
                is_good &= fabs(value) <= largest;
                real_t rest = 0;
                if (UNIT) scaler.apply(value, rest);
                sums[i].add(value, rest, anchors[i]);
                lowest[i] = fmin(lowest[i], value);
                highest[i] = fmax(highest[i], value);
            }
            if (!is_good) bad_row = lesser(bad_row, index);
            if (!row.has_direction()) zero_norm_row = lesser(zero_norm_row, index);
#pragma unroll
            for (int turn = 1; turn < AHEAD; ++turn) loaded[turn - 1] = loaded[turn];
        }
#pragma unroll
        for (int i = 0; i < VECTOR; ++i) sums[i].renormalize();
    }

    found[BAD_ROW][threadIdx.x] = bad_row;
    found[ZERO_NORM_ROW][threadIdx.x] = zero_norm_row;
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
        found[SUM][threadIdx.x] = sums[i][SUM];
        found[SQUARES][threadIdx.x] = sums[i][SQUARES];
        found[LOWEST][threadIdx.x] = lowest[i];
        found[HIGHEST][threadIdx.x] = highest[i];
        __syncthreads();
        const int field = threadIdx.x / lanes;
        if (field < FIELDS && column < d) {
            double value = field == ANCHOR ? anchors[i] : found[field][threadIdx.x % lanes];
#pragma unroll 1
            for (int band = 1; band < band_rows && field != ANCHOR; ++band)
                value = merged(field, value, found[field][band * lanes + threadIdx.x % lanes]);
            partials[(static_cast<index_t>(blockIdx.y) * d + column + i) * FIELDS + field] = value;
        }
        __syncthreads();
    }
}

// Merges the bands' results into the first's. A thread owns a field of a column.
extern "C" __global__ void __launch_bounds__(THREADS)
    merge_moments(int bands, int d, double* partials) {
    const index_t cell = global_thread(), cells = static_cast<index_t>(d) * FIELDS;
    if (cell >= cells) return;
    double value = partials[cell];
#pragma unroll 8
    for (int band = 1; band < bands; ++band)
        value = merged(cell % FIELDS, value, partials[band * cells + cell]);
    partials[cell] = value;
}
