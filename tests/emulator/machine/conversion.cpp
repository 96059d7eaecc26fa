// cvt, between integers, float16, float32 and float64.
#include <cmath>
#include <limits>

#include "machine.h"

namespace {

enum Rounding { NEAREST, TO_ZERO, DOWN, UP, WHOLE = 4, SATURATES = 8 };

// `size` is the bits that survive, and `mode` says whether they extend as signed.
void between_integers(Warp& warp, const Instruction& in) {
    const Register& from = warp(in, 1);
    if (in.operation->size == 64)
        return warp.write(warp(in, 0), [&](int lane) { return from.get<u64>(lane); });
    const int spare = 32 - in.operation->size;
    Register wide;
    if (in.operation->mode) {
        EACH_LANE wide.low[lane] = int(from.low[lane] << spare) >> spare;
        EACH_LANE wide.high[lane] = int(wide.low[lane]) >> 31;
    } else {
        EACH_LANE wide.low[lane] = from.low[lane] << spare >> spare;
        EACH_LANE wide.high[lane] = 0;
    }
    warp.merge(warp(in, 0).low, wide.low);
    warp.merge(warp(in, 0).high, wide.high);
}

template <typename T>
T whole(T value, int mode) {
    switch (mode & 3) {
        case TO_ZERO:
            return std::trunc(value);
        case DOWN:
            return std::floor(value);
        case UP:
            return std::ceil(value);
        default:
            return std::nearbyint(value);
    }
}

template <typename To, typename From>
void to_integer(Warp& warp, const Instruction& in) {
    using Limits = std::numeric_limits<To>;
    const Operation& own = *in.operation;
    warp.write(warp(in, 0), [&](int lane) -> To {
        const From value = whole(flushed(warp(in, 1).get<From>(lane), own.flushes), own.mode);
        if (value >= From(Limits::max())) return Limits::max();
        return value <= From(Limits::min()) ? Limits::min() : value == value ? To(value) : 0;
    });
}

template <typename To, typename From>
void to_float(Warp& warp, const Instruction& in) {
    const Register& from = warp(in, 1);
    const bool flushes = in.operation->flushes;
    const int mode = in.operation->mode;
    auto source = [&](int lane) { return flushed(from.get<From>(lane), flushes); };
    if (mode == NEAREST)
        return warp.write(warp(in, 0),
                          [&](int lane) { return flushed(To(source(lane)), flushes); });
    warp.write(warp(in, 0), [&](int lane) -> To {
        const long double exact = source(lane);
        const To nearest = exact;
        if (mode & SATURATES) return nearest > 0 ? std::fmin(nearest, To(1)) : 0;
        if (mode & WHOLE) return whole(nearest, mode);
        const To toward = mode == TO_ZERO ? 0 : mode == DOWN ? -INFINITY : INFINITY;
        const bool overshoots = toward < exact ? nearest > exact : nearest < exact;
        return flushed(overshoots ? std::nextafter(nearest, toward) : nearest, flushes);
    });
}

u32 float_to_half(float value) {
    const u32 sign = bits_as<u32>(value) >> 16 & 0x8000, size = bits_as<u32>(value) & 0x7fffffff;
    // Adding a half leaves a subnormal result's bits, rounded to even, at the low end.
    const u32 subnormal = bits_as<u32>(bits_as<float>(size) + 0.5f) - bits_as<u32>(0.5f);
    const u32 normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    if (size > 0x7f800000) return 0x7fff;
    return sign | (size < 113 << 23 ? subnormal : normal < 0x7c00 ? normal : 0x7c00);
}

void from_half(Warp& warp, const Instruction& in) {
    const Register& from = warp(in, 1);
    warp.write(warp(in, 0), [&](int lane) { return half_to_float(from.low[lane]); });
}

// With two sources, the first goes in the upper half.
void to_halves(Warp& warp, const Instruction& in) {
    const Register &first = warp(in, 1), &last = warp(in, in.count - 1);
    const u32 kept = in.count == 3 ? ~0u : 0xffff;
    warp.write(warp(in, 0), [&](int lane) {
        const u32 upper = float_to_half(first.get<float>(lane)) << 16;
        return (upper | float_to_half(last.get<float>(lane))) & kept;
    });
}

}  // namespace

Operation decode_conversion(const Opcode& code) {
    if (code.name() != "cvt") return {};
    const std::string &to = code.type(1), &from = code.type();
    if (to[0] == 'b' || from[0] == 'b') return {};
    if (to[0] != 'f' && from[0] != 'f') {
        const std::string& narrower = bits_of(from) < bits_of(to) ? from : to;
        if (code.has("sat")) return {};
        return {between_integers, narrower[0] == 's', bits_of(narrower)};
    }
    if (from == "f16") return {to == "f32" ? from_half : nullptr};
    if (bits_of(to) == 16 && to[0] == 'f')
        return {from == "f32" && code.has("rn") ? to_halves : nullptr};

    Operation found{.flushes = code.has("ftz")};
    const std::string roundings[] = {"rn", "rz", "rm", "rp"};
    for (int mode = 0; mode < 4; ++mode) {
        if (code.has(roundings[mode].c_str())) found.mode = mode;
        if (code.has((roundings[mode] + "i").c_str())) found.mode = mode | WHOLE;
    }
    if (to[0] != 'f') {
        found.run = for_float(from, [&](auto source) {
            return for_integer(to, [](auto target) -> Handler {
                return to_integer<decltype(target), decltype(source)>;
            });
        });
        return found;
    }
    found.mode |= code.has("sat") * SATURATES;
    found.run = for_float(to, [&](auto target) {
        auto choose = [](auto source) -> Handler {
            return to_float<decltype(target), decltype(source)>;
        };
        return from[0] == 'f' ? for_float(from, choose) : for_integer(from, choose);
    });
    return found;
}
