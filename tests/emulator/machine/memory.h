// Checked access to global and shared memory: bounds, alignment and races.
#pragma once

#include "machine.h"

// Shared addresses start here, as on cards that keep the first kilobyte for themselves.
constexpr u32 SHARED_START = 1024;
constexpr int MOST_SHARED = 1 << 18;

// When an item was last written and read, and by whom.
struct History {
    u64 write;
    u64 read;
};

// A stamp is a time, then a thread. Readers that nothing orders share one stamp.
constexpr int THREAD_BITS = 12;
constexpr u32 SEVERAL_LANES = 1024;  // added to a thread of that warp
constexpr u32 SEVERAL_WARPS = 2048;

enum Access { READ, WRITE, ATOMIC };
enum Race { NONE, BETWEEN_LANES, BETWEEN_WARPS, BETWEEN_BLOCKS };

alignas(64) inline unsigned char shared[MOST_SHARED];
inline History shared_words[MOST_SHARED / 4];
inline History shared_bytes[MOST_SHARED];  // for accesses of less than a word

[[noreturn]] void fail_race(Race race);

// What keeps an earlier access from being ordered before this lane's.
template <bool IS_SHARED>
Race race_with(u64 stamp, const Warp& warp, u32 lane) {
    const u64 time = stamp >> THREAD_BITS;
    if (time < ticks.barrier) {
        const bool is_other_block = !IS_SHARED && stamp && time < ticks.block_start;
        return is_other_block && !launch->has_fenced ? BETWEEN_BLOCKS : NONE;
    }
    const u32 thread = stamp % (1 << THREAD_BITS);
    if (thread == warp.index * LANES + lane) return NONE;
    if (thread == SEVERAL_WARPS || int(thread % SEVERAL_LANES / LANES) != warp.index)
        return BETWEEN_WARPS;
    return time < warp.synced_at ? NONE : BETWEEN_LANES;
}

inline u64 stamp_of(u32 thread) { return ticks.now << THREAD_BITS | thread; }

template <bool IS_SHARED>
void note_read(History& history, const Warp& warp, u32 lane) {
    if (const Race race = race_with<IS_SHARED>(history.write, warp, lane)) fail_race(race);
    const Race company = race_with<IS_SHARED>(history.read, warp, lane);
    if (company == BETWEEN_BLOCKS) return;  // that stamp races with every later write
    const u32 thread = warp.index * LANES + lane;
    history.read = stamp_of(company == BETWEEN_WARPS   ? SEVERAL_WARPS
                            : company == BETWEEN_LANES ? thread + SEVERAL_LANES
                                                       : thread);
}

// A write that changes nothing races with nothing, so many threads may set one flag.
template <bool IS_SHARED>
void note_write(History& history, const Warp& warp, u32 lane, bool changes) {
    if (changes) {
        if (const Race race = race_with<IS_SHARED>(history.write, warp, lane)) fail_race(race);
        if (const Race race = race_with<IS_SHARED>(history.read, warp, lane)) fail_race(race);
    }
    if (changes || history.write >> THREAD_BITS < ticks.block_start)
        history.write = stamp_of(warp.index * LANES + lane);
}

// The offset in `shared` of an access.
inline u32 shared_offset(u32 address, u32 size) {
    const u32 offset = address - SHARED_START;
    if (u64(offset) + size > u64(launch->shared_bytes)) fail("an address is outside shared memory");
    if (offset & (size - 1)) fail("a shared address is misaligned");
    return offset;
}

void begin_launch_memory();
void begin_block_memory();
void end_block_memory();
void check_no_sums_in_flight(Warp&, const Instruction&);
void end_block_products();
void note_barrier_for_products();
