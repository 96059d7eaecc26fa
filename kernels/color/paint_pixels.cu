// Gives each pixel its palette entry. `Mix` and `Diffusion` in backends/pixels.py give the rules.
//
// ENTRY  the type of a palette index
#include "color/colors.cuh"

typedef ENTRY entry_t;

// With ordered dithering, or none. A thread owns a pixel.
extern "C" __global__ void __launch_bounds__(256, 4)
    paint_pixels(const uint8* __restrict__ pixels, int frames, int height, int width, int channels,
                 const uint32* __restrict__ keys, const uint32* __restrict__ values, int bits,
                 const int* __restrict__ first, const int* __restrict__ second,
                 const uint8* __restrict__ level, const uint8* __restrict__ thresholds,
                 entry_t* __restrict__ indices) {
    const index_t pixel = global_thread();
    if (pixel >= static_cast<index_t>(frames) * height * width) return;
    const uint32 color = look_up(keys, values, bits, color_code(pixels, pixel, channels));
    const int x = pixel % width, y = pixel / width % height;
    indices[pixel] = thresholds[y % 8 * 8 + x % 8] < level[color] ? second[color] : first[color];
}

// Floyd-Steinberg. Pixel (y, x) needs only pixels with a smaller x + 2y, so a block takes a frame
// one such diagonal at a time, and its threads share out the lines. For each frame, `errors` holds
// the last four diagonals' errors, by line + 1.
extern "C" __global__ void __launch_bounds__(1024, 1)
    diffuse_errors(const uint8* __restrict__ pixels, int frames, int height, int width,
                   int channels, const uint32* __restrict__ keys, const uint32* __restrict__ values,
                   int bits, const int16* __restrict__ points, const int* __restrict__ exact,
                   const int16* __restrict__ entries, const int* __restrict__ is_opaque,
                   const int* __restrict__ reach, int k, int16* errors,
                   entry_t* __restrict__ indices) {
    const index_t diagonal_size = 4 * (height + index_t(1));
    errors += blockIdx.x * 4 * diagonal_size;
    for (index_t i = threadIdx.x; i < 4 * diagonal_size; i += blockDim.x) errors[i] = 0;

    for (int step = 0; step < width + 2 * (height - 1); ++step) {
        __syncthreads();  // the previous diagonal is complete
        const auto error_of = [&](int back, int y) {
            return errors + ((step - back) & 3) * diagonal_size + 4 * (y + index_t(1));
        };
        const int top = greater(0, (step - width + 2) / 2 - 2),
                  bottom = lesser(height - 1, step / 2);
        for (int y = top + threadIdx.x; y <= bottom; y += blockDim.x) {
            const int x = step - 2 * y;
            int16* error = error_of(0, y);
            for (int c = 0; c < 4; ++c) error[c] = 0;
            if (x >= width) continue;  // a line that has just ended leaves zeros for the next
            const index_t pixel = (static_cast<index_t>(blockIdx.x) * height + y) * width + x;
            const uint32 code = color_code(pixels, pixel, channels);
            const index_t color = look_up(keys, values, bits, code);
            int chosen = exact[color];
            if (chosen < 0) {
                int value[4], lowest = 0x7fffffff;
#pragma unroll
                for (int c = 0; c < 4; ++c) {
                    const int carried = 7 * error_of(1, y)[c] + 3 * error_of(1, y - 1)[c] +
                                        5 * error_of(2, y - 1)[c] + error_of(3, y - 1)[c];
                    value[c] = points[4 * color + c] + __float2int_rn(carried / 16.0f);
                }
                for (int entry = 0; entry < k; ++entry) {
                    int distance = code >= OPAQUE && !is_opaque[entry] ? 1 << 26 : 0;
#pragma unroll
                    for (int c = 0; c < 4; ++c)
                        distance += (value[c] - entries[4 * entry + c]) *
                                    (value[c] - entries[4 * entry + c]);
                    if (distance < lowest) {
                        lowest = distance;
                        chosen = entry;
                    }
                }
#pragma unroll
                for (int c = 0; c < 4; ++c)
                    error[c] = greater(-reach[chosen],
                                       lesser(value[c] - entries[4 * chosen + c], reach[chosen]));
            }
            indices[pixel] = chosen;
        }
    }
}
