// A hash table of an image's colours. backends/pixels.py defines a colour's code.
#ifndef GPUKM_COLORS_CUH
#define GPUKM_COLORS_CUH

#include "common.cuh"

typedef unsigned char uint8;
typedef short int16;
typedef unsigned short uint16;
typedef unsigned uint32;

constexpr uint32 OPAQUE = 0xff000000u;
constexpr uint32 VACANT = 0x00ffffffu;  // clear, but not the code that clear pixels get

__device__ __forceinline__ uint32 color_code(const uint8* pixels, index_t pixel, int channels) {
    const uint8* values = pixels + pixel * channels;
    const uint32 color =
        channels < 3 ? values[0] * 0x010101u : values[0] | values[1] << 8 | values[2] << 16;
    const uint32 alpha = channels % 2 == 0 ? values[channels - 1] : 255;
    return alpha == 0 ? 0 : color | alpha << 24;
}

// The table has 2^bits slots, and is never more than half full.
__device__ __forceinline__ uint32 first_slot(uint32 code, int bits) {
    return code * 0x9e3779b1u >> (32 - bits);
}
__device__ __forceinline__ uint32 next_slot(uint32 slot, int bits) {
    return (slot + 1) & ((1u << bits) - 1);
}

// What the table holds for a colour that is in it.
__device__ __forceinline__ uint32 look_up(const uint32* keys, const uint32* values, int bits,
                                          uint32 code) {
    uint32 slot = first_slot(code, bits);
    while (keys[slot] != code) slot = next_slot(slot, bits);
    return values[slot];
}

#endif
