// Loads, stores, atomics and asynchronous copies.
#include "memory.h"

#include <algorithm>
#include <deque>
#include <memory>

namespace {

enum Space {
    GLOBAL,
    SHARED,
    LOCAL,
    PARAMETER,
    GENERIC,
    SPACE = 7,
    IS_SIGNED = 8,
    IS_VOLATILE = 16
};
enum Update { ADD, LEAST, MOST, AND, OR, EXCHANGE, COMPARE_AND_SWAP };
constexpr int UPDATE_SHIFT = 5;

// A generic address says in its top bits which space it is in.
constexpr int WINDOW_SHIFT = 60;

struct Array : Extent {
    int item_shift;
    std::unique_ptr<History[], decltype(&free)> histories{nullptr, free};
};

struct Copy {
    u32 offset, size, lane, group;
    unsigned char bytes[16];
};

std::vector<Array> arrays;
std::vector<unsigned char> locals;
std::vector<Copy> copies[MOST_WARPS];
u32 copy_groups[MOST_WARPS][LANES];

// Where an access lands, and the histories of the items that it covers.
struct Target {
    unsigned char* bytes;
    History* histories = nullptr;
    u32 items = 0;
    bool is_shared = false;

    [[gnu::always_inline]] void read(const Warp& warp, u32 lane) const {
        for (u32 item = 0; item < items; ++item) {
            if (is_shared) note_read<true>(histories[item], warp, lane);
            else note_read<false>(histories[item], warp, lane);
        }
    }

    [[gnu::always_inline]] void write(const Warp& warp, u32 lane, const void* from,
                                      u32 size) const {
        const bool changes = std::memcmp(bytes, from, size) != 0;
        for (u32 item = 0; item < items; ++item) {
            if (is_shared) note_write<true>(histories[item], warp, lane, changes);
            else note_write<false>(histories[item], warp, lane, changes);
        }
        std::memcpy(bytes, from, size);
    }
};

inline Target in_shared(u32 address, u32 size) {
    const u32 offset = shared_offset(address, size);
    if (size < 4) return {shared + offset, shared_bytes + offset, size, true};
    return {shared + offset, shared_words + offset / 4, size / 4, true};
}

// Writable arrays come first, so that memory passed twice has one history.
Array& array_holding(u64 address, u32 size) {
    for (Array& array : arrays) {
        if (address >= array.begin && address + size <= array.end) return array;
    }
    fail("an address is outside every argument");
}

// `array` remembers the last lane's, which is nearly always this lane's too.
inline Target in_global(u64 address, u32 size, Access access, Array*& array) {
    if (address & (size - 1)) fail("a global address is misaligned");
    if (!array || address < array->begin || address + size > array->end)
        array = &array_holding(address, size);
    if (access != READ && !array->is_writable) fail("a write went to a const argument");
    unsigned char* bytes = reinterpret_cast<unsigned char*>(address);
    const u32 items = array->histories ? size >> array->item_shift : 0;
    return {bytes, array->histories.get() + ((address - array->begin) >> array->item_shift), items};
}

template <int OWN_SPACE>
Target locate(const Warp& warp, u32 lane, u64 address, u32 size, Access access, Array*& array) {
    int space = OWN_SPACE;
    if (space == GENERIC) {
        space = address >> WINDOW_SHIFT;
        address &= ~(u64(SPACE) << WINDOW_SHIFT);
    }
    if (space == SHARED) return in_shared(address, size);
    if (space != LOCAL && space != PARAMETER) return in_global(address, size, access, array);
    const u64 limit = space == LOCAL ? launch->local_bytes : launch->parameter_bytes;
    if (address >= limit || address + size > limit) fail("an address is outside a thread's own");
    if (space == PARAMETER) return {(unsigned char*)launch->parameters + address};
    return {&locals[(warp.index * LANES + lane) * limit + address]};
}

// The operands are the values, then the address. A narrow value fills its whole register.
template <int OWN_SPACE, typename T>
void load(Warp& warp, const Instruction& in) {
    const int count = in.count - 1, mode = in.operation->mode;
    const Register address = warp(in, count);
    Array* array = nullptr;
    EACH_ACTIVE_LANE {
        const u64 at = address.get<u64>(lane) + in.offset;
        const Target target = locate<OWN_SPACE>(warp, lane, at, count * sizeof(T), READ, array);
        if (!(mode & IS_VOLATILE)) target.read(warp, lane);
        for (int part = 0; part < count; ++part) {
            T value;
            std::memcpy(&value, target.bytes + part * sizeof(T), sizeof(T));
            warp(in, part).set<u64>(lane,
                                    mode & IS_SIGNED ? u64(std::make_signed_t<T>(value)) : value);
        }
    }
}

template <typename T>
void load_parameter(Warp& warp, const Instruction& in) {
    const Register& address = warp(in, in.count - 1);
    u32 differences = 0;
    EACH_LANE differences |= address.low[lane] ^ address.low[0];
    if (differences || in.count > 2 || in.operation->mode & IS_SIGNED)
        return load<PARAMETER, T>(warp, in);
    Array* unused = nullptr;
    const u64 at = address.get<u64>(0) + in.offset;
    const u64 value = *(T*)locate<PARAMETER>(warp, 0, at, sizeof(T), READ, unused).bytes;
    warp.write(warp(in, 0), [&](int) { return value; });
}

// The operands are the address, then the values.
template <int OWN_SPACE, typename T>
void store(Warp& warp, const Instruction& in) {
    const u32 count = in.count - 1, size = count * sizeof(T);
    Array* array = nullptr;
    EACH_ACTIVE_LANE {
        T values[8];
        for (u32 part = 0; part < count; ++part) values[part] = warp(in, part + 1).get<T>(lane);
        const u64 at = warp(in, 0).get<u64>(lane) + in.offset;
        Target target = locate<OWN_SPACE>(warp, lane, at, size, WRITE, array);
        if (in.operation->mode & IS_VOLATILE) target.items = 0;
        if (count == 1) target.write(warp, lane, values, sizeof(T));
        else target.write(warp, lane, values, size);
    }
}

// Lanes go in a random order. Floats have no atomics here, since their order would show in results.
template <int OWN_SPACE, typename T>
void atomic(Warp& warp, const Instruction& in) {
    using Signed = std::make_signed_t<T>;
    const int mode = in.operation->mode;
    const u32 draw = random_bits();
    Array* array = nullptr;
    for (u32 turn = 0; turn < LANES; ++turn) {
        const u32 lane = (draw + turn * (draw >> 5 | 1)) % LANES;
        if (!(warp.active >> lane & 1)) continue;
        const u64 at = warp(in, 1).get<u64>(lane) + in.offset;
        T& cell = *(T*)locate<OWN_SPACE>(warp, lane, at, sizeof(T), ATOMIC, array).bytes;
        const T old = cell, value = warp(in, 2).get<T>(lane);
        const bool is_less = mode & IS_SIGNED ? Signed(value) < Signed(old) : value < old;
        switch (mode >> UPDATE_SHIFT) {
            case ADD:
                cell += value;
                break;
            case LEAST:
                cell = is_less ? value : old;
                break;
            case MOST:
                cell = is_less ? old : value;
                break;
            case AND:
                cell &= value;
                break;
            case OR:
                cell |= value;
                break;
            case EXCHANGE:
                cell = value;
                break;
            default:
                cell = old == value ? warp(in, 3).get<T>(lane) : old;
        }
        warp(in, 0).set(lane, old);
    }
}

// cvta. `mode` is the window to add, or 0 to leave one.
void change_window(Warp& warp, const Instruction& in) {
    const Register& from = warp(in, 1);
    const u64 window = u64(in.operation->mode) << WINDOW_SHIFT;
    warp.write(warp(in, 0), [&](int lane) {
        return (from.get<u64>(lane) & ~(u64(SPACE) << WINDOW_SHIFT)) | window;
    });
}

// The target is poisoned until the copy is waited for. The source's offset is operand 2.
void start_copy(Warp& warp, const Instruction& in) {
    const u64 source_offset = warp(in, 2).get<u64>(0);
    const u32 size = warp(in, 3).low[0];
    const u64 poison[2] = {~u64(0), ~u64(0)};
    if (in.count != 4) fail("cp.async with a source size is not emulated");
    Array* array = nullptr;
    EACH_ACTIVE_LANE {
        const Target to = in_shared(warp(in, 0).low[lane] + in.offset, size);
        const Target from =
            in_global(warp(in, 1).get<u64>(lane) + source_offset, size, READ, array);
        from.read(warp, lane);
        to.write(warp, lane, poison, size);
        Copy& copy = copies[warp.index].emplace_back();
        copy = {u32(to.bytes - shared), size, lane, copy_groups[warp.index][lane]};
        std::memcpy(copy.bytes, from.bytes, size);
    }
}

void commit_copies(Warp& warp, const Instruction&) {
    EACH_ACTIVE_LANE++ copy_groups[warp.index][lane];
}

void wait_for_copies(Warp& warp, const Instruction& in) {
    const u32 pending = warp(in, 0).low[0];
    std::erase_if(copies[warp.index], [&](const Copy& copy) {
        const bool is_due = copy.group + pending < copy_groups[warp.index][copy.lane];
        if (!is_due || !(warp.active >> copy.lane & 1)) return false;
        in_shared(copy.offset + SHARED_START, copy.size)
            .write(warp, copy.lane, copy.bytes, copy.size);
        return true;
    });
}

template <int OWN_SPACE, typename T>
Handler access_handler(const std::string& name) {
    if (OWN_SPACE == PARAMETER) return name == "ld" ? load_parameter<T> : nullptr;
    return name == "ld"   ? load<OWN_SPACE, T>
           : name == "st" ? store<OWN_SPACE, T>
                          : atomic<OWN_SPACE, T>;
}

template <int OWN_SPACE>
Handler access_handler(const std::string& name, int bits) {
    if (bits == 8) return access_handler<OWN_SPACE, uint8_t>(name);
    if (bits == 16) return access_handler<OWN_SPACE, uint16_t>(name);
    if (bits == 32) return access_handler<OWN_SPACE, u32>(name);
    return bits == 64 ? access_handler<OWN_SPACE, u64>(name) : nullptr;
}

Space space_of(const Opcode& code) {
    if (code.has("global") || code.has("const")) return GLOBAL;
    if (code.has("shared") || code.has("shared::cta")) return SHARED;
    return code.has("local") ? LOCAL : code.has("param") ? PARAMETER : GENERIC;
}

}  // namespace

void fail_race(Race race) {
    const char* parties[] = {"", "lanes", "warps", "blocks"};
    fail(std::string("a race between ") + parties[race]);
}

void begin_launch_memory() {
    arrays.clear();
    for (int index = 0; index < launch->extent_count; ++index) {
        const Extent& extent = launch->extents[index];
        Array& array = arrays.emplace_back(extent, __builtin_ctzll(extent.item_bytes | 1 << 30));
        if (!extent.is_writable || !extent.item_bytes) continue;
        const u64 items = (extent.end - extent.begin) / extent.item_bytes + 1;
        array.histories.reset(static_cast<History*>(calloc(items, sizeof(History))));
    }
    std::stable_partition(arrays.begin(), arrays.end(), [](auto& a) { return a.is_writable; });
}

void begin_block_memory() {
    std::memset(shared, POISON, launch->shared_bytes);
    locals.assign(size_t(launch->local_bytes) * launch->threads, POISON);
    for (auto& own : copies) own.clear();
}

void end_block_memory() {
    for (auto& own : copies) {
        if (!own.empty()) fail("a thread exited with copies in flight");
    }
}

Operation decode_memory(const Opcode& code) {
    const std::string& name = code.name();
    const Space space = space_of(code);
    if (name == "cvta") return {change_window, code.has("to") ? 0 : space};
    if (name == "membar" || (name == "fence" && !code.has("proxy")))
        return {[](Warp&, const Instruction&) { launch->has_fenced = true; }};
    if (name == "cp" && code.has("commit_group")) return {commit_copies};
    if (name == "cp" && code.has("wait_group")) return {wait_for_copies};
    if (name == "cp" && (code.has("cg") || code.has("ca"))) return {start_copy};
    if (name != "ld" && name != "st" && name != "atom") return {};

    Operation found{.mode =
                        (code.type()[0] == 's') * IS_SIGNED | code.has("volatile") * IS_VOLATILE};
    if (name == "atom") {
        const std::string updates[] = {"add", "min", "max", "and", "or", "exch", "cas"};
        const int update = std::find(updates, updates + 7, code.type(1)) - updates;
        if (update == 7 || code.type()[0] == 'f') return {};
        found.mode |= update << UPDATE_SHIFT;
    }
    const int bits = bits_of(code.type());
    found.run = space == GLOBAL      ? access_handler<GLOBAL>(name, bits)
                : space == SHARED    ? access_handler<SHARED>(name, bits)
                : space == LOCAL     ? access_handler<LOCAL>(name, bits)
                : space == PARAMETER ? access_handler<PARAMETER>(name, bits)
                                     : access_handler<GENERIC>(name, bits);
    return found;
}
