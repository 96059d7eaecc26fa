// Finds an image's distinct colours and their counts. Run clear_colors, count_colors and
// list_colors; once the host has sorted the list, number_colors replaces each count by the colour's
// number.
#include "color/colors.cuh"

// A thread owns a slot.
extern "C" __global__ void __launch_bounds__(256, 4)
    clear_colors(uint32* __restrict__ keys, uint32* __restrict__ values, int bits) {
    if (global_thread() >> bits) return;
    keys[global_thread()] = VACANT;
    values[global_thread()] = 0;
}

// A thread owns a pixel. One lane counts for all in its warp with the same colour.
extern "C" __global__ void __launch_bounds__(256, 4)
    count_colors(const uint8* __restrict__ pixels, index_t count, int channels, uint32* keys,
                 uint32* values, int bits, index_t* distinct) {
    const uint32 code =
        global_thread() < count ? color_code(pixels, global_thread(), channels) : VACANT;
    const unsigned peers = __match_any_sync(ALL_LANES, code);
    if (code == VACANT || static_cast<int>(threadIdx.x) % WARP != __ffs(peers) - 1) return;
    for (uint32 slot = first_slot(code, bits);; slot = next_slot(slot, bits)) {
        const uint32 owner = atomicCAS(keys + slot, VACANT, code);
        if (owner == VACANT) claim_place(distinct);
        if (owner == VACANT || owner == code) {
            atomicAdd(values + slot, static_cast<uint32>(__popc(peers)));
            return;
        }
    }
}

// A thread owns a slot. Each line of `listed` gets a code, its count and its slot, in any order.
extern "C" __global__ void __launch_bounds__(256, 4)
    list_colors(const uint32* __restrict__ keys, const uint32* __restrict__ values, int bits,
                index_t* listed_count, uint32* __restrict__ listed) {
    const index_t slot = global_thread();
    if (slot >> bits || keys[slot] == VACANT) return;
    uint32* line = listed + 3 * claim_place(listed_count);
    line[0] = keys[slot];
    line[1] = values[slot];
    line[2] = slot;
}

// A thread owns a colour.
extern "C" __global__ void __launch_bounds__(256, 4)
    number_colors(const uint32* __restrict__ slots, index_t count, uint32* __restrict__ values) {
    if (global_thread() < count) values[slots[global_thread()]] = global_thread();
}
