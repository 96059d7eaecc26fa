// Images that share a launch, and their colours as codes and points. backends/pixels.py has the
// rules and the reasons for the constants.
#ifndef GPUKM_COLORS_CUH
#define GPUKM_COLORS_CUH

#include "common.cuh"

typedef unsigned char uint8;
typedef short int16;
typedef unsigned short uint16;
typedef unsigned uint32;
typedef unsigned long long uint64;

constexpr uint32 OPAQUE = 0xff000000u;
constexpr int RADIUS = 1767;
constexpr int MATRIX_BITS = 16;

// One row of the table of images. An image has fewer than 2^31 pixels.
struct Image {
    index_t first_byte, first_pixel, first_chunk, first_band, first_edge;
    index_t frames, height, width, channels;

    __device__ __forceinline__ int pixels() const { return frames * height * width; }
};

__device__ __forceinline__ Image image_at(const index_t* images, int number) {
    return reinterpret_cast<const Image*>(images)[number];
}

__device__ __forceinline__ uint32 color_code(const uint8* bytes, const Image& image, int pixel) {
    const int channels = image.channels;
    const uint8* values = bytes + image.first_byte + static_cast<index_t>(pixel) * channels;
    const uint32 color =
        channels < 3 ? values[0] * 0x010101u : values[0] | values[1] << 8 | values[2] << 16;
    const uint32 alpha = channels % 2 == 0 ? values[channels - 1] : 255;
    return alpha == 0 ? 0 : color | alpha << 24;
}

__device__ __forceinline__ int channel_of(uint32 code, int channel) {
    return code >> 8 * channel & 255;
}

// Division by 255 that rounds down, as NumPy's does, for values above -2^19.
__device__ __forceinline__ int floor_by_255(int value) { return (value + 255 * 4096) / 255 - 4096; }

struct Point {
    int at[4];
};

// `cones` is null for sRGB. Otherwise the 3 x 3 matrix follows its 3 x 3 x 256 values.
__device__ __forceinline__ Point point_of(uint32 code, const int* cones, const uint16* roots) {
    Point point;
#pragma unroll
    for (int c = 0; c < 3; ++c) point.at[c] = 8 * channel_of(code, c) - 1020;
    if (cones != nullptr) {
        const int* matrix = cones + 9 * 256;
#pragma unroll
        for (int c = 0; c < 3; ++c) point.at[c] = 1 << (MATRIX_BITS - 1);
#pragma unroll
        for (int cone = 0; cone < 3; ++cone) {
            int response = 0;
#pragma unroll
            for (int c = 0; c < 3; ++c)
                response += cones[(3 * cone + c) * 256 + channel_of(code, c)];
#pragma unroll
            for (int c = 0; c < 3; ++c) point.at[c] += matrix[3 * c + cone] * roots[response];
        }
#pragma unroll
        for (int c = 0; c < 3; ++c) point.at[c] >>= MATRIX_BITS;
        point.at[0] -= RADIUS;
    }
    const int alpha = channel_of(code, 3);
#pragma unroll
    for (int c = 0; c < 3; ++c) point.at[c] = floor_by_255(point.at[c] * alpha + 127);
    point.at[3] = ((255 - alpha) * RADIUS + 127) / 255;
    return point;
}

// A key has the bits of alpha, green, red and blue in turn, so that sorted keys form the tree.
__device__ __forceinline__ int key_shift(int channel) { return 0x3021 >> 4 * channel & 3; }

__device__ __forceinline__ uint32 key_of(uint32 code) {
    uint32 key = 0;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
        uint32 bits = channel_of(code, c);
        bits = (bits | bits << 12) & 0x000f000fu;
        bits = (bits | bits << 6) & 0x03030303u;
        key |= ((bits | bits << 3) & 0x11111111u) << key_shift(c);
    }
    return key;
}

__device__ __forceinline__ uint32 code_of(uint32 key) {
    uint32 code = 0;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
        uint32 bits = key >> key_shift(c) & 0x11111111u;
        bits = (bits | bits >> 3) & 0x03030303u;
        bits = (bits | bits >> 6) & 0x000f000fu;
        code |= ((bits | bits >> 12) & 255) << 8 * c;
    }
    return code;
}

// Integer sums do not depend on their order.
__device__ __forceinline__ void add_to(index_t* total, index_t value) {
    if (value != 0) atomicAdd(reinterpret_cast<uint64*>(total), static_cast<uint64>(value));
}

#endif
