// Each image's palette, and the search for a colour's entry.
#ifndef GPUKM_PALETTES_CUH
#define GPUKM_PALETTES_CUH

#include "color/colors.cuh"

constexpr int NEIGHBORS = 6;
constexpr int FULL_STRENGTH = 256;
constexpr int BARRED = 1 << 26;  // more than any squared distance
constexpr int EQUAL = -(1 << 30);

// What describe_entries works out. One load fetches all that a search needs.
struct alignas(16) Entry {
    int16 at[4];
    uint32 code;
    int reach;
};

// One row of the table of palettes.
struct Palette {
    index_t first_entry, size, usual_error;
};

__device__ __forceinline__ Palette palette_at(const index_t* palettes, int number) {
    return reinterpret_cast<const Palette*>(palettes)[number];
}

__device__ __forceinline__ int squared_distance(const Point& point, const Entry& entry) {
    int total = 0;
#pragma unroll
    for (int c = 0; c < 4; ++c) total += (point.at[c] - entry.at[c]) * (point.at[c] - entry.at[c]);
    return total;
}

// The lowest score wins. `point` is the colour's own, plus any error carried to it.
__device__ __forceinline__ int score_of(const Point& point, uint32 code, const Entry& entry) {
    if (code == entry.code) return EQUAL;
    return squared_distance(point, entry) + (code >= OPAQUE && entry.code < OPAQUE ? BARRED : 0);
}

#endif
