// Reads a vector centred and scaled, in float32, for the kernels that pack it.
// PACK_LANES lanes own a vector, and a lane takes PACK_COLUMNS adjacent columns at a time.
#ifndef GPUKM_PACKING_CUH
#define GPUKM_PACKING_CUH

#include "assign/error_bounds.cuh"

constexpr int PACK_LANES = 8;
constexpr int PACK_COLUMNS = 8;
constexpr int PACK_STRIDE = PACK_LANES * PACK_COLUMNS;

// Moves in as few as 16-byte loads and stores allow.
template <typename T>
struct alignas(sizeof(T) == 1 ? 8 : 16) Columns {
    T values[PACK_COLUMNS];
};

template <typename T>
constexpr bool fits_float = sizeof(T) <= 2;
template <>
inline constexpr bool fits_float<float> = true;

// Consumer cards are up to 64 times slower in float64, so it is used only where float32 would lose
// more than a rounding of the result. `narrow_origin` is given if float32 holds the origin and
// suits the scale. Both origins are padded to whole Columns.
struct CenteredRow {
    Row row;
    const double* origin;
    const float* narrow_origin;
    double scale;
    int d;
    bool is_narrow, is_aligned;
    float narrow_scale, offset, offset_rest, factor;

    // A vector with no columns reads as zeros.
    __device__ __forceinline__ CenteredRow(const Row& row, int d, const double* origin,
                                           const float* narrow_origin, double scale)
        : row(row),
          origin(origin),
          narrow_origin(narrow_origin),
          scale(scale),
          d(d),
          is_narrow(fits_float<row_t> && narrow_origin != nullptr && row.factor > 0x1p-60 &&
                    row.factor < 0x1p60 && fabs(row.offset) * row.factor < 0x1p10),
          is_aligned(reinterpret_cast<size_t>(row.values.values) % alignof(Columns<row_t>) == 0),
          narrow_scale(scale),
          offset(row.offset),
          offset_rest(row.offset - offset),
          factor(row.factor) {}

    __device__ __forceinline__ Columns<float> read(int first) const {
        if (first >= d) return {};
        Columns<row_t> stored = {};
        if (is_aligned && first + PACK_COLUMNS <= d) {
            stored = *reinterpret_cast<const Columns<row_t>*>(row.values.values + first);
        } else {
#pragma unroll
            for (int i = 0; i < PACK_COLUMNS; ++i)
                if (first + i < d) stored.values[i] = row.values.values[first + i];
        }
        Columns<float> found;
        if (is_narrow) {
            const auto from = *reinterpret_cast<const Columns<float>*>(narrow_origin + first);
#pragma unroll
            for (int i = 0; i < PACK_COLUMNS; ++i) {
                const float value = number(stored.values[i]);
                const float seen = UNIT ? (value - offset - offset_rest) * factor : value;
                found.values[i] = (seen - from.values[i]) * narrow_scale;
            }
        } else {
#pragma unroll
            for (int i = 0; i < PACK_COLUMNS; ++i) {
                const double seen = row.transformed(to_double(number(stored.values[i])));
                found.values[i] = (seen - origin[first + i]) * scale;
            }
        }
#pragma unroll
        for (int i = 0; i < PACK_COLUMNS; ++i)
            if (first + i >= d) found.values[i] = 0.0f;
        return found;
    }

    // What float32 adds to the error bound: for rounding the values, and for adding up their
    // squares.
    __device__ __forceinline__ double rounding_error(double length) const {
        const double of_unit_rows = UNIT && is_narrow ? 0x1p-21 * scale * scale : 0.0;
        return length * (d / PACK_LANES + 48) * 0x1.2p-24 + of_unit_rows;
    }
};

#endif
