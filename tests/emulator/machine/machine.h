// An interpreter of PTX that runs an instruction for a whole warp at a time.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

using u32 = uint32_t;
using u64 = uint64_t;

constexpr int LANES = 32;
constexpr int MOST_WARPS = 32;
constexpr u32 ALL_LANES = ~0u;
constexpr int POISON = 0xff;

#define EACH_LANE for (int lane = 0; lane < LANES; ++lane)
#define EACH_ACTIVE_LANE \
    for (u32 left = warp.active, lane; left && (lane = __builtin_ctz(left), 1); left &= left - 1)

struct Fault {
    std::string message;
};

[[noreturn]] inline void fail(std::string message) { throw Fault{message}; }

template <typename To, typename From>
To bits_as(From value) {
    return __builtin_bit_cast(To, value);
}

// The halves of 64-bit values lie apart, so that narrower instructions touch only `low`. A
// predicate is 0 or 1.
struct Register {
    alignas(32) u32 low[LANES];
    alignas(32) u32 high[LANES];

    template <typename T>
    T get(int lane) const {
        if constexpr (sizeof(T) == 8) return bits_as<T>(low[lane] | u64(high[lane]) << 32);
        else if constexpr (sizeof(T) == 4) return bits_as<T>(low[lane]);
        else return T(low[lane]);
    }

    template <typename T>
    void set(int lane, T value) {
        if constexpr (sizeof(T) == 8) {
            low[lane] = bits_as<u64>(value);
            high[lane] = bits_as<u64>(value) >> 32;
        } else if constexpr (sizeof(T) == 4) {
            low[lane] = bits_as<u32>(value);
        } else {
            low[lane] = value;
        }
    }

    u32 true_lanes() const {
        u32 found = 0;
        EACH_LANE found |= (low[lane] & 1) << lane;
        return found;
    }
};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&);

enum class Flow { NEXT, COLLECTIVE, BRANCH, BARRIER, EXIT };

// A decoded opcode. Each family of handlers gives `mode` and `size` its own meaning.
struct Operation {
    Handler run = nullptr;
    int mode = 0;
    int size = 0;
    Flow flow = Flow::NEXT;
    bool flushes = false;  // .ftz
    bool is_move = false;
};

// assembler.py fills these in.
struct Instruction {
    const Operation* operation;
    const int* operands;  // registers; constants have registers too
    int64_t offset;       // of an address, or the target of a branch
    int count;
    int guard;  // negative if there is none
    int is_negated;
    int line;
};

// An opcode split at its dots, such as {"ld", "global", "f32"}.
struct Opcode {
    std::vector<std::string> parts;

    const std::string& name() const { return parts[0]; }
    const std::string& type(int from_end = 0) const { return parts[parts.size() - 1 - from_end]; }

    bool has(const char* part) const {
        for (const std::string& own : parts) {
            if (own == part) return true;
        }
        return false;
    }
};

inline int bits_of(const std::string& type) { return std::atoi(type.c_str() + 1); }

// Lanes that are at the same instruction.
struct Path {
    int next;
    u32 lanes;
    bool is_waiting;
};

struct Warp {
    Register* registers;
    int index;
    u32 active;
    std::vector<Path> paths;
    u64 synced_at;
    bool has_products;  // in flight

    Register& operator()(const Instruction& in, int operand) {
        return registers[in.operands[operand]];
    }

    // Sets the active lanes of `to` to value(lane), which is worked out for every lane.
    template <typename Value>
    void write(Register& to, Value value) {
        Register result;
        EACH_LANE result.set(lane, value(lane));
        merge(to.low, result.low);
        if (sizeof(value(0)) == 8) merge(to.high, result.high);
    }

    void merge(u32* __restrict to, const u32* __restrict from) const {
        if (active == ALL_LANES) std::memcpy(to, from, 4 * LANES);
        else blend(to, from);
    }

    void blend(u32* __restrict to, const u32* __restrict from) const;
};

// An array that a kernel may touch.
struct Extent {
    u64 begin;
    u64 end;
    u64 item_bytes;
    u64 is_writable;
};

// assembler.py fills this in.
struct Launch {
    const Instruction* code;
    const u64* constants;  // the first registers' values; `Special` ones come before them
    const char* parameters;
    const Extent* extents;
    int constant_count;
    int register_count;
    int parameter_bytes;
    int extent_count;
    int grid[3];
    int threads;
    int shared_bytes;
    int local_bytes;
    int capability;
    int has_fenced;  // once a block has, blocks may hand data to each other
    int line;        // set to where a fault happened
};

enum Special { THREAD, LANE, BLOCK_X, BLOCK_Y, BLOCK_Z, THREADS, GRID_X, GRID_Y, GRID_Z, SPECIALS };

// Time advances at each synchronisation, and orders the accesses on either side of it.
struct Clock {
    u64 now = 1;
    u64 block_start;
    u64 barrier;
};

inline Launch* launch;
inline Clock ticks;
u32 random_bits();

// Each gives an operation with no handler for an opcode outside its family.
Operation decode_arithmetic(const Opcode&);
Operation decode_conversion(const Opcode&);
Operation decode_memory(const Opcode&);
Operation decode_collective(const Opcode&);
Operation decode_tensor(const Opcode&);

// Calls `choose` with a value of the integer type named. Bit types count as unsigned.
template <typename Choice>
Handler for_integer(const std::string& type, Choice choose) {
    if (type == "s16") return choose(int16_t());
    if (type == "s32") return choose(int32_t());
    if (type == "s64") return choose(int64_t());
    if (type == "u16" || type == "b16") return choose(uint16_t());
    if (type == "u32" || type == "b32" || type == "pred") return choose(u32());
    if (type == "u64" || type == "b64") return choose(u64());
    return nullptr;
}

template <typename Choice>
Handler for_float(const std::string& type, Choice choose) {
    return type == "f32" ? choose(float()) : type == "f64" ? choose(double()) : nullptr;
}

template <typename T>
T flushed(T value, bool flushes) {
    if constexpr (std::is_same_v<T, float>) {
        const u32 bits = bits_as<u32>(value);
        return bits_as<float>((bits & 0x7f800000) || !flushes ? bits : bits & 0x80000000);
    }
    return value;
}

// float16 has too little support in older compilers to rely on.
inline float half_to_float(u32 bits) {
    const u32 size = bits & 0x7fff;
    const float normal = bits_as<float>((size << 13) + ((size >= 0x7c00 ? 224 : 112) << 23));
    const float value = size < 0x400 ? int(size) * 0x1p-24f : normal;
    return bits_as<float>(bits_as<u32>(value) | (bits & 0x8000) << 16);
}
