// Instructions that map registers to a register, lane by lane.
#include <cmath>

#include "machine.h"

namespace {

// A handler from a function of one lane's operands.
template <typename Function, typename... Operand, int... INDEX>
void apply(Warp& warp, const Instruction& in, std::integer_sequence<int, INDEX...>) {
    const Register* from[] = {&warp(in, INDEX + 1)...};
    const bool flushes = in.operation->flushes;
    warp.write(warp(in, 0), [&](int lane) {
        return flushed(Function()(flushed(from[INDEX]->template get<Operand>(lane), flushes)...),
                       flushes);
    });
}

template <typename... Operand, typename Function>
Handler of(Function) {
    return [](Warp& warp, const Instruction& in) {
        apply<Function, Operand...>(warp, in,
                                    std::make_integer_sequence<int, sizeof...(Operand)>());
    };
}

#define UNARY(value) of<T>([](T a) -> T { return value; })
#define BINARY(value) of<T, T>([](T a, T b) -> T { return value; })
#define TERNARY(value) of<T, T, T>([](T a, T b, T c) -> T { return value; })

// `mode` has a bit for each outcome that makes the comparison true.
enum Outcome { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

template <typename T>
void compare(Warp& warp, const Instruction& in) {
    const Register &left = warp(in, 1), &right = warp(in, 2);
    const u32 mode = in.operation->mode;
    const bool flushes = in.operation->flushes;
    warp.write(warp(in, 0), [&](int lane) -> u32 {
        const T a = flushed(left.get<T>(lane), flushes), b = flushed(right.get<T>(lane), flushes);
        const u32 outcome = (a < b) * LESS | (a == b) * EQUAL | (a > b) * GREATER;
        return ((outcome ? outcome : UNORDERED) & mode) != 0;
    });
}

int outcomes(const std::string& test) {
    const std::pair<const char*, int> tests[] = {
        {"lt", LESS},
        {"lo", LESS},
        {"eq", EQUAL},
        {"le", LESS | EQUAL},
        {"ls", LESS | EQUAL},
        {"ge", GREATER | EQUAL},
        {"hs", GREATER | EQUAL},
        {"gt", GREATER},
        {"hi", GREATER},
        {"ne", LESS | GREATER},
        {"nan", UNORDERED},
        {"num", LESS | EQUAL | GREATER},
    };
    for (auto [name, mode] : tests) {
        if (test == name) return mode;
        if (test == name + std::string("u")) return mode | UNORDERED;
    }
    return 0;
}

template <typename T>
Handler integer_handler(const Opcode& code) {
    constexpr u32 BITS = 8 * sizeof(T);
    constexpr bool IS_SIGNED = std::is_signed_v<T>;
    using Bits = std::make_unsigned_t<T>;
    using Long = std::conditional_t<IS_SIGNED, int64_t, u64>;
    using Twice = std::conditional_t<BITS == 16, std::conditional_t<IS_SIGNED, int, u32>, Long>;
    using Product = std::conditional_t <
                    BITS<64, Twice, std::conditional_t<IS_SIGNED, __int128, unsigned __int128>>;
    const std::string& name = code.name();
    if (code.has("cc") || code.has("sat") || code.has("relu")) return nullptr;
    if (name == "mul" && code.has("wide")) return of<T, T>([](T a, T b) { return Twice(a) * b; });
    if (name == "mad" && code.has("wide"))
        return of<T, T, Twice>([](T a, T b, Twice c) { return Twice(a) * b + c; });
    if (name == "mul" && code.has("hi")) return BINARY(Product(a) * b >> BITS);
    if (name == "div") return BINARY(b == 0 ? -1 : IS_SIGNED && b == T(-1) ? -a : a / b);
    if (name == "rem") return BINARY(b == 0 ? a : IS_SIGNED && b == T(-1) ? 0 : a % b);
    if (name == "min") return BINARY(a < b ? a : b);
    if (name == "max") return BINARY(a > b ? a : b);
    if (name == "abs") return UNARY(a < 0 ? -a : a);
    if (name == "shr") {
        return of<T, u32>([](T a, u32 by) -> T { return by < BITS ? a >> by : a < 0 ? -1 : 0; });
    }
    if (name == "bfe") {
        return of<T, u32, u32>([](T a, u32 start, u32 length) -> T {
            if (length == 0 || length >= BITS || start >= BITS)
                return length ? a >> start % BITS : 0;
            return T(Bits(a >> start) << (BITS - length)) >> (BITS - length);
        });
    }
    if constexpr (IS_SIGNED) {
        return integer_handler<Bits>(code);  // the rest do not depend on the sign
    } else {
        if (name == "add") return BINARY(a + b);
        if (name == "sub") return BINARY(a - b);
        if (name == "mul") return BINARY(a * b);
        if (name == "mad" && code.has("lo")) return TERNARY(a * b + c);
        if (name == "neg") return UNARY(-a);
        if (name == "and") return BINARY(a & b);
        if (name == "or") return BINARY(a | b);
        if (name == "xor") return BINARY(a ^ b);
        if (name == "not") return code.has("pred") ? UNARY(~a & 1) : UNARY(~a);
        if (name == "mov") return UNARY(a);
        if (name == "selp") return of<T, T, u32>([](T a, T b, u32 p) { return p & 1 ? a : b; });
        if (name == "shl")
            return of<T, u32>([](T a, u32 by) -> T { return by < BITS ? a << by : 0; });
        if (name == "popc") return of<T>([](T a) -> u32 { return __builtin_popcountll(a); });
        if (name == "clz")
            return of<T>([](T a) -> u32 { return a ? __builtin_clzll(a) + BITS - 64 : BITS; });
        if (name == "bfind" && code.type()[0] == 'u') {
            if (code.has("shiftamt"))
                return of<T>([](T a) -> u32 { return a ? __builtin_clzll(a) + BITS - 64 : -1; });
            return of<T>([](T a) -> u32 { return a ? 63 - __builtin_clzll(a) : -1; });
        }
        if (name == "brev") {
            return of<T>([](T a) {
                T reversed = 0;
                for (u32 bit = 0; bit < BITS; ++bit) reversed = reversed << 1 | (a >> bit & 1);
                return reversed;
            });
        }
        if (name == "bfi") {
            return of<T, T, u32, u32>([](T field, T base, u32 start, u32 length) -> T {
                const T mask = (length < BITS ? (T(1) << length) - 1 : ~T(0)) << start % BITS;
                return (base & ~mask) | (field << start % BITS & mask);
            });
        }
        return nullptr;
    }
}

template <typename T>
Handler float_handler(const Opcode& code) {
    const std::string& name = code.name();
    for (const char* unsupported : {"rz", "rm", "rp", "sat", "NaN"}) {
        if (code.has(unsupported)) return nullptr;
    }
    if (name == "add") return BINARY(a + b);
    if (name == "sub") return BINARY(a - b);
    if (name == "mul") return BINARY(a * b);
    if (name == "div") return BINARY(a / b);
    if (name == "fma") return TERNARY(std::fma(a, b, c));
    if (name == "min") return BINARY(a < b || b != b ? a : b);
    if (name == "max") return BINARY(a > b || b != b ? a : b);
    if (name == "abs") return UNARY(std::fabs(a));
    if (name == "neg") return UNARY(-a);
    if (name == "copysign") return BINARY(std::copysign(b, a));
    if (name == "sqrt") return UNARY(std::sqrt(a));
    if (name == "rsqrt") return UNARY(1 / std::sqrt(a));
    if (name == "rcp") return UNARY(1 / a);
    if (name == "ex2") return UNARY(std::exp2(a));
    if (name == "lg2") return UNARY(std::log2(a));
    return nullptr;
}

u32 permute(u32 a, u32 b, u32 selectors) {
    u32 result = 0;
    for (int byte = 0; byte < 4; ++byte) {
        const u32 selector = selectors >> 4 * byte;
        const int8_t chosen = (a | u64(b) << 32) >> 8 * (selector & 7);
        result |= u32(uint8_t(selector & 8 ? chosen >> 7 : chosen)) << 8 * byte;
    }
    return result;
}

// dp2a and dp4a. `mode` says which factors are signed, and `size` is b's first byte.
template <int TERMS>
void dot_product(Warp& warp, const Instruction& in) {
    auto field = [](u32 word, int start, int bits, bool is_signed) -> int {
        word <<= 32 - start - bits;
        return is_signed ? int(word) >> (32 - bits) : word >> (32 - bits);
    };
    const Operation& own = *in.operation;
    warp.write(warp(in, 0), [&](int lane) {
        u32 sum = warp(in, 3).low[lane];
        for (int term = 0; term < TERMS; ++term) {
            sum += field(warp(in, 1).low[lane], 32 / TERMS * term, 32 / TERMS, own.mode & 1) *
                   field(warp(in, 2).low[lane], 8 * (own.size + term), 8, own.mode & 2);
        }
        return sum;
    });
}

// `size` is the bits in the whole.
void pack(Warp& warp, const Instruction& in) {
    const int bits = in.operation->size / (in.count - 1);
    warp.write(warp(in, 0), [&](int lane) {
        u64 whole = 0;
        for (int part = in.count - 1; part > 0; --part)
            whole = whole << bits | (warp(in, part).low[lane] & ~0u >> (32 - bits));
        return whole;
    });
}

void unpack(Warp& warp, const Instruction& in) {
    const int bits = in.operation->size / (in.count - 1);
    const Register whole = warp(in, in.count - 1);
    for (int part = 0; part < in.count - 1; ++part) {
        warp.write(warp(in, part), [&](int lane) -> u32 {
            return whole.get<u64>(lane) >> part * bits & ~0u >> (32 - bits);
        });
    }
}

Handler funnel_shift(const Opcode& code) {
    using T = u32;
    if (!code.has("wrap")) return nullptr;
    return code.has("l") ? TERNARY((u64(b) << 32 | a) << c % 32 >> 32)
                         : TERNARY((u64(b) << 32 | a) >> c % 32);
}

}  // namespace

Operation decode_arithmetic(const Opcode& code) {
    const std::string& name = code.name();
    std::string type = code.type();
    if (name == "pack") return {pack, 0, bits_of(type)};
    if (name == "unpack") return {unpack, 0, bits_of(type)};
    if (name == "shf") return {funnel_shift(code)};
    if (name == "prmt" && type == "b32")
        return {of<u32, u32, u32>([](u32 a, u32 b, u32 c) { return permute(a, b, c); })};
    if (name == "dp2a" || name == "dp4a") {
        const int signs = (code.type(1) == "s32") + 2 * (type == "s32");
        return {name == "dp2a" ? dot_product<2> : dot_product<4>, signs, 2 * code.has("hi")};
    }
    Operation found{.flushes = code.has("ftz"), .is_move = name == "mov"};
    if (name == "setp") {
        if (code.has("and") || code.has("or") || code.has("xor")) return {};
        auto choose = [](auto value) -> Handler { return compare<decltype(value)>; };
        found.mode = outcomes(code.parts[1]);
        found.run = type[0] == 'f' ? for_float(type, choose) : for_integer(type, choose);
        return found.mode ? found : Operation{};
    }
    if (type[0] == 'f' && (name == "mov" || name == "selp")) type[0] = 'b';
    found.run = type[0] == 'f'
                    ? for_float(type, [&](auto v) { return float_handler<decltype(v)>(code); })
                    : for_integer(type, [&](auto v) { return integer_handler<decltype(v)>(code); });
    return found;
}
