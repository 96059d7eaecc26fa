// Sorts each image's pixels by key: a least-significant-digit radix sort, a byte a pass. Run
// color_keys, then count_digits, scan_digits and scatter_digits four times. Each image has a row of
// `counts` for every chunk, and one more. blockIdx.y is the image.
#include "color/colors.cuh"

constexpr int DIGITS = 256;
constexpr int CHUNK = 4096;

// A thread owns a word.
extern "C" __global__ void __launch_bounds__(256, 4)
    clear_words(index_t* __restrict__ words, index_t count) {
    for (index_t i = global_thread(); i < count; i += grid_threads()) words[i] = 0;
}

// A thread owns a pixel.
extern "C" __global__ void __launch_bounds__(256, 4)
    color_keys(const uint8* __restrict__ bytes, const index_t* __restrict__ images,
               uint32* __restrict__ keys) {
    const Image image = image_at(images, blockIdx.y);
    if (global_thread() >= image.pixels()) return;
    keys[image.first_pixel + global_thread()] = key_of(color_code(bytes, image, global_thread()));
}

// A block owns a chunk, and a thread one digit's count.
extern "C" __global__ void __launch_bounds__(256, 4)
    count_digits(const uint32* __restrict__ keys, const index_t* __restrict__ images, int shift,
                 uint32* __restrict__ counts) {
    __shared__ uint32 found[DIGITS];
    const Image image = image_at(images, blockIdx.y);
    const int first = blockIdx.x * CHUNK, last = lesser(first + CHUNK, image.pixels());
    if (first >= last) return;
    found[threadIdx.x] = 0;
    __syncthreads();
    for (int i = first + threadIdx.x; i < last; i += DIGITS)
        atomicAdd(found + (keys[image.first_pixel + i] >> shift & 255), 1u);
    __syncthreads();
    counts[(image.first_chunk + blockIdx.x) * DIGITS + threadIdx.x] = found[threadIdx.x];
}

// A block owns an image, and a thread a digit. Each count becomes that of the earlier chunks, and
// the last row gets the count of all lower digits.
extern "C" __global__ void __launch_bounds__(256, 4)
    scan_digits(const index_t* __restrict__ images, uint32* counts) {
    constexpr int AHEAD = 8;  // loads in flight
    __shared__ uint32 warp_totals[DIGITS / WARP];
    const Image image = image_at(images, blockIdx.y);
    const int chunks = (image.pixels() + CHUNK - 1) / CHUNK;
    uint32* column = counts + image.first_chunk * DIGITS + threadIdx.x;
    uint32 total = 0;
    for (int first = 0; first < chunks; first += AHEAD) {
        uint32 own[AHEAD];
#pragma unroll
        for (int i = 0; i < AHEAD; ++i)
            own[i] = first + i < chunks ? column[(first + i) * DIGITS] : 0;
#pragma unroll
        for (int i = 0; i < AHEAD; ++i) {
            if (first + i < chunks) column[(first + i) * DIGITS] = total;
            total += own[i];
        }
    }
    uint32 through = lane_prefix(total);
    if (threadIdx.x % WARP == WARP - 1) warp_totals[threadIdx.x / WARP] = through;
    __syncthreads();
    for (unsigned warp = 0; warp < threadIdx.x / WARP; ++warp) through += warp_totals[warp];
    column[chunks * DIGITS] = through - total;
}

// A block of one warp owns a chunk, and moves its keys 32 at a time, which keeps their order.
extern "C" __global__ void __launch_bounds__(32, 16)
    scatter_digits(const uint32* __restrict__ keys, const index_t* __restrict__ images, int shift,
                   const uint32* __restrict__ counts, uint32* __restrict__ moved) {
    __shared__ uint32 next[DIGITS];
    const Image image = image_at(images, blockIdx.y);
    const int first = blockIdx.x * CHUNK, last = lesser(first + CHUNK, image.pixels());
    if (first >= last) return;
    const int lane = threadIdx.x, chunks = (image.pixels() + CHUNK - 1) / CHUNK;
    counts += image.first_chunk * DIGITS;
    for (int digit = lane; digit < DIGITS; digit += WARP)
        next[digit] = counts[chunks * DIGITS + digit] + counts[blockIdx.x * DIGITS + digit];
    for (int start = first; start < last; start += WARP) {
        const bool has_key = start + lane < last;
        const uint32 key = has_key ? keys[image.first_pixel + start + lane] : 0;
        const int digit = has_key ? key >> shift & 255 : DIGITS;
        const unsigned peers = __match_any_sync(ALL_LANES, digit);
        const int rank = __popc(peers & ((1u << lane) - 1));
        __syncwarp();  // the previous turn has advanced `next`
        if (has_key) moved[image.first_pixel + next[digit] + rank] = key;
        __syncwarp();
        if (has_key && rank == 0) next[digit] += __popc(peers);
    }
}
