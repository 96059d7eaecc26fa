// Gives each pixel its palette entry, plainly or with ordered dithering, and measures the error.
// `Pixels.paint` in backends/pixels.py gives the rules. blockIdx.y is the image.
//
// ENTRY  the type of a palette index
#include "color/palettes.cuh"

typedef ENTRY entry_t;

constexpr int MIX_LEVELS = 64;
constexpr int REACH_NEIGHBOR = 3;
constexpr int MOST_REACH = 1020;

// A thread owns an entry. `table` has four words for each.
extern "C" __global__ void __launch_bounds__(256, 4)
    describe_entries(const uint32* __restrict__ codes, int count, const int* __restrict__ cones,
                     const uint16* __restrict__ roots, int* __restrict__ table) {
    if (global_thread() >= count) return;
    Entry entry;
    entry.code = codes[global_thread()];
    entry.reach = 0;
    const Point point = point_of(entry.code, cones, roots);
#pragma unroll
    for (int c = 0; c < 4; ++c) entry.at[c] = point.at[c];
    reinterpret_cast<Entry*>(table)[global_thread()] = entry;
}

// A thread owns an entry, and lists the nearest others. A short palette repeats its farthest.
extern "C" __global__ void __launch_bounds__(256, 4)
    find_neighbors(const index_t* __restrict__ palettes, int* table, int* __restrict__ neighbors) {
    constexpr index_t NONE = 1ll << 62;
    const Palette palette = palette_at(palettes, blockIdx.y);
    if (global_thread() >= palette.size) return;
    Entry* entries = reinterpret_cast<Entry*>(table) + palette.first_entry;
    Point own;
#pragma unroll
    for (int c = 0; c < 4; ++c) own.at[c] = entries[global_thread()].at[c];
    index_t nearest[NEIGHBORS + 1];  // distance and index, ascending, from the entry itself
#pragma unroll
    for (int i = 0; i <= NEIGHBORS; ++i) nearest[i] = NONE;
    for (int other = 0; other < palette.size; ++other) {
        index_t key = static_cast<index_t>(squared_distance(own, entries[other])) << 16 | other;
#pragma unroll
        for (int i = 0; i <= NEIGHBORS; ++i) {
            const index_t kept = lesser(key, nearest[i]);
            key = greater(key, nearest[i]);
            nearest[i] = kept;
        }
    }
#pragma unroll
    for (int i = 1; i <= NEIGHBORS; ++i) {
        if (nearest[i] == NONE) nearest[i] = nearest[i - 1];
        neighbors[(palette.first_entry + global_thread()) * NEIGHBORS + i - 1] =
            nearest[i] & 0xffff;
    }
    int reach = 0;  // the integer square root, a bit at a time
    for (int bit = 512; bit > 0; bit /= 2)
        if ((reach + bit) * (reach + bit) <= nearest[REACH_NEIGHBOR] >> 16) reach += bit;
    entries[global_thread()].reach = lesser(reach, MOST_REACH);
}

// The place of pixel (y, x) in the 8 x 8 Bayer matrix.
__device__ __forceinline__ int bayer_threshold(int y, int x) {
    int threshold = 0;
#pragma unroll
    for (int bit = 0; bit < 3; ++bit)
        threshold = 4 * threshold + 2 * ((x ^ y) >> bit & 1) + (y >> bit & 1);
    return threshold;
}

// A thread owns a pixel. With a `strength` of 0 there is no dithering, and `neighbors` is not read.
extern "C" __global__ void __launch_bounds__(256, 4)
    paint_pixels(const uint8* __restrict__ bytes, const index_t* __restrict__ images,
                 const int* __restrict__ cones, const uint16* __restrict__ roots,
                 const index_t* __restrict__ palettes, const int* __restrict__ table,
                 const int* __restrict__ neighbors, int strength, entry_t* __restrict__ indices) {
    const Image image = image_at(images, blockIdx.y);
    if (global_thread() >= image.pixels()) return;
    const int pixel = global_thread();
    const Palette palette = palette_at(palettes, blockIdx.y);
    const Entry* entries = reinterpret_cast<const Entry*>(table) + palette.first_entry;
    const uint32 code = color_code(bytes, image, pixel);
    const Point point = point_of(code, cones, roots);
    int chosen = 0, lowest = 2 * BARRED;
    for (int i = 0; i < static_cast<int>(palette.size); ++i) {
        const int score = score_of(point, code, entries[i]);
        if (score < lowest) {
            lowest = score;
            chosen = i;
        }
    }
    if (strength > 0 && code != 0) {
        const Entry own = entries[chosen];
        int second = chosen, best_level = 0, closest = 0;
        index_t best_gain = 0;
        for (int i = 0; i < NEIGHBORS; ++i) {
            const int number = neighbors[(palette.first_entry + chosen) * NEIGHBORS + i];
            const Entry other = entries[number];
            int along = 0, length = 0;
#pragma unroll
            for (int c = 0; c < 4; ++c) {
                along += (point.at[c] - own.at[c]) * (other.at[c] - own.at[c]);
                length += (other.at[c] - own.at[c]) * (other.at[c] - own.at[c]);
            }
            if (i == 0) closest = length;
            if (along <= 0 || (code >= OPAQUE && other.code < OPAQUE)) continue;
            const index_t wide = along, grain = greater(length - 2 * closest, 0);
            const index_t level =
                lesser<index_t>((2 * MIX_LEVELS * wide + length) / (2 * length), MIX_LEVELS);
            const index_t gain =
                level * (8 * MIX_LEVELS * wide - 4 * level * length - (MIX_LEVELS - level) * grain);
            if (gain > best_gain) {
                best_gain = gain;
                best_level = level;
                second = number;
            }
        }
        const int width = image.width, height = image.height;
        const int threshold = bayer_threshold(pixel / width % height, pixel % width);
        if (threshold < best_level * strength / FULL_STRENGTH) chosen = second;
    }
    indices[image.first_pixel + pixel] = chosen;
}

// A thread owns a position in every frame. A pixel that has not changed keeps its entry.
extern "C" __global__ void __launch_bounds__(256, 4)
    measure_errors(const uint8* __restrict__ bytes, const index_t* __restrict__ images,
                   const index_t* __restrict__ palettes, const uint32* __restrict__ codes,
                   entry_t* __restrict__ indices, index_t* totals) {
    __shared__ index_t scratch[256 / WARP];
    const Image image = image_at(images, blockIdx.y);
    const int area = image.height * image.width;
    codes += palette_at(palettes, blockIdx.y).first_entry;
    indices += image.first_pixel;
    index_t total = 0;
    uint32 previous = 0;
    for (int frame = 0; frame < image.frames && global_thread() < area; ++frame) {
        const int pixel = frame * area + global_thread();
        const uint32 code = color_code(bytes, image, pixel);
        if (frame > 0 && code == previous) indices[pixel] = indices[pixel - area];
        previous = code;
        const uint32 shown = codes[indices[pixel]];
        const int alpha = channel_of(code, 3), shown_alpha = channel_of(shown, 3);
#pragma unroll
        for (int c = 0; c < 3; ++c) {
            const index_t over_black =
                channel_of(code, c) * alpha - channel_of(shown, c) * shown_alpha;
            const index_t over_white = over_black + 255 * (shown_alpha - alpha);
            total += over_black * over_black + over_white * over_white;
        }
    }
    total = block_sum(total, scratch);
    if (threadIdx.x == 0) add_to(totals + blockIdx.y, total);
}
