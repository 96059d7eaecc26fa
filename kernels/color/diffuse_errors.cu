// Floyd-Steinberg on the whole card. `Palette` in backends/pixels.py gives the rules.
//
// Pixel (y, x) needs only pixels with a smaller x + 2y, so each line runs two pixels behind the one
// above. A block owns a band of LINES lines, and LANES lanes share each line's palette search. A
// band's last line leaves its outcomes in `edges`, where the next band waits for them. Blocks take
// bands in the order they start, so the band that one waits for is always running or done.
//
// ENTRY  the type of a palette index
#include "color/palettes.cuh"

typedef ENTRY entry_t;

constexpr int LINES = 16;
constexpr int LANES = 16;
constexpr int BUSY_SHARE = 100;
constexpr int FLAT_SHARE = 240;
constexpr int MASKING = 160;

// A pixel's outcome is one word: four errors of 12 bits, offset by 2048, and then its entry. It is
// never zero, so a word of the cleared `edges` says by itself whether it is ready.
constexpr uint64 NO_ERROR = 0x800800800800ull;

__device__ __forceinline__ int error_in(uint64 outcome, int c) {
    return static_cast<int>(outcome >> 12 * c & 0xfff) - 2048;
}

__device__ __forceinline__ int entry_in(uint64 outcome) { return outcome >> 48; }

__device__ __forceinline__ int luma_of(uint32 code) {
    const int luma = 2 * channel_of(code, 0) + 5 * channel_of(code, 1) + channel_of(code, 2);
    return floor_by_255((luma - 1020) * channel_of(code, 3));
}

// How much of the carried error a pixel accepts, at full strength.
__device__ __forceinline__ int share_of(const uint8* bytes, const Image& image, int pixel, int y,
                                        int x, int usual_error) {
    if (usual_error == 0) return FULL_STRENGTH;
    const int own = luma_of(color_code(bytes, image, pixel)), width = image.width;
    const auto gap = [&](bool exists, int offset) {
        const int other = exists ? luma_of(color_code(bytes, image, pixel + offset)) : own;
        return greater(own - other, other - own);
    };
    const int activity = gap(x > 0, -1) + gap(x + 1 < width, 1) + gap(y > 0, -width) +
                         gap(y + 1 < image.height, width);
    return lesser(greater(FULL_STRENGTH - MASKING * activity / usual_error, BUSY_SHARE),
                  FLAT_SHARE);
}

// `edges` starts with the count of bands taken.
extern "C" __global__ void __launch_bounds__(256, 2)
    diffuse_errors(const uint8* __restrict__ bytes, const index_t* __restrict__ images, int count,
                   const int* __restrict__ cones, const uint16* __restrict__ roots,
                   const index_t* __restrict__ palettes, const int* __restrict__ table,
                   int strength, index_t* edges, entry_t* __restrict__ indices) {
    __shared__ index_t ticket;
    __shared__ uint64 outcomes[2][LINES];
    if (threadIdx.x == 0) ticket = claim_place(edges);
    if (threadIdx.x < 2 * LINES) outcomes[threadIdx.x / LINES][threadIdx.x % LINES] = NO_ERROR;
    __syncthreads();
    int number = 0;
    for (int high = count - 1; number < high;) {
        const int middle = (number + high + 1) / 2;
        if (image_at(images, middle).first_band <= ticket) number = middle;
        else high = middle - 1;
    }
    const Image image = image_at(images, number);
    const Palette palette = palette_at(palettes, number);
    const Entry* entries = reinterpret_cast<const Entry*>(table) + palette.first_entry;
    const int height = image.height, width = image.width, bands = (height + LINES - 1) / LINES;
    const int own_band = ticket - image.first_band, frame = own_band / bands,
              band = own_band % bands;
    const int line = threadIdx.x / LANES, lane = threadIdx.x % LANES, y = band * LINES + line;
    const int first_lane = threadIdx.x % WARP - lane;
    const int first_pixel = (frame * height + lesser(y, height - 1)) * width;
    const int bias = palette.usual_error * palette.usual_error * strength / FULL_STRENGTH;
    // The last band of a frame leaves no edge.
    volatile index_t* edge =
        edges + 1 + image.first_edge + static_cast<index_t>(own_band - frame) * width;

    uint64 left = NO_ERROR, up_left = NO_ERROR, up = NO_ERROR, up_right = NO_ERROR;
    const int steps = width + 2 * lesser(LINES, height - band * LINES) - 1;
    for (int first_step = 0; first_step < steps; first_step += LANES) {
        // Each lane fetches for one of the next LANES steps, and keeps that step's outcome.
        const int first_x = first_step - 1 - 2 * line, own_x = first_x + lane;
        const bool has_pixel = y < height && own_x >= 0 && own_x < width;
        const uint32 own_code = has_pixel ? color_code(bytes, image, first_pixel + own_x) : 0;
        const Point own_point = point_of(own_code, cones, roots);
        const int own_share = own_code == 0 ? 0
                                            : share_of(bytes, image, first_pixel + own_x, y, own_x,
                                                       palette.usual_error) *
                                                  strength / FULL_STRENGTH;
        uint64 own_edge = NO_ERROR, own_outcome = NO_ERROR;
        if (line == 0 && band > 0 && own_x + 1 < width) {
            do own_edge = edge[own_x + 1 - width];
            while (own_edge == 0);
        }

        for (int turn = 0; turn < LANES; ++turn) {
            const int x = first_x + turn, source = first_lane + turn;
            const uint64 from_edge = __shfl_sync(ALL_LANES, own_edge, source);
            up_left = up;
            up = up_right;
            up_right = line == 0 ? from_edge : outcomes[(turn + 1) % 2][line - 1];
            const uint32 code = __shfl_sync(ALL_LANES, own_code, source);
            const int share = __shfl_sync(ALL_LANES, own_share, source);
            Point value;
#pragma unroll
            for (int c = 0; c < 4; ++c) {
                const int carried = 7 * error_in(left, c) + 3 * error_in(up_right, c) +
                                    5 * error_in(up, c) + error_in(up_left, c);
                value.at[c] = __shfl_sync(ALL_LANES, own_point.at[c], source) +
                              __float2int_rn(carried * share * (1.0f / (16 * FULL_STRENGTH)));
            }

            const int left_entry = x > 0 && code != 0 ? entry_in(left) : -1;
            const int up_entry = y > 0 && code != 0 ? entry_in(up) : -1;
            int lowest = 4 * BARRED, chosen = 0;
            for (int i = lane; i < static_cast<int>(palette.size); i += LANES) {
                int score = score_of(value, code, entries[i]);
                if (score != EQUAL && (i == left_entry || i == up_entry)) score -= bias;
                if (score < lowest) {
                    lowest = score;
                    chosen = i;
                }
            }
            index_t best = lowest * index_t(65536) + chosen;
#pragma unroll
            for (int step = LANES / 2; step > 0; step /= 2)
                best = lesser(best, __shfl_xor_sync(ALL_LANES, best, step));

            const Entry entry = entries[best & 0xffff];
            const int reach = code == 0 || code == entry.code ? 0 : entry.reach;
            left = static_cast<uint64>(best & 0xffff) << 48;
#pragma unroll
            for (int c = 0; c < 4; ++c) {
                const int error = greater(-reach, lesser(value.at[c] - entry.at[c], reach));
                left |= static_cast<uint64>(error + 2048) << 12 * c;
            }
            if (lane == turn) outcomes[turn % 2][line] = own_outcome = left;
            __syncthreads();
        }

        if (has_pixel) {
            indices[image.first_pixel + first_pixel + own_x] = entry_in(own_outcome);
            if (line == LINES - 1 && band + 1 < bands) edge[own_x] = own_outcome;
        }
    }
}
