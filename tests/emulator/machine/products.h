// The arithmetic of tensor cores, for a 16 x 8 tile of sums.
//
// Rounding follows MMA-Sim (github.com/microsoft/MMA-Sim), which was checked bit for bit against
// cards. A group of exact products and the running sum are aligned to the largest exponent among
// them and truncated to a fixed number of bits. Their exact total is truncated to float32.
#pragma once

#include <cmath>

#include "machine.h"

// An operand, 32 bytes deep. Its lines are the rows of A or the columns of B.
template <int LINES>
struct Operand {
    alignas(32) unsigned char bytes[LINES][32];
};

struct Sums {
    alignas(32) u32 bits[16][8];
};

template <int LINES>
struct Halves {
    static constexpr int ZERO = -1000, NOT_FINITE = 2000;  // as exponents

    alignas(32) float values[16][LINES];
    alignas(32) int exponents[16][LINES];

    explicit Halves(const Operand<LINES>& operand) {
        alignas(32) u32 words[16][LINES];
        for (int line = 0; line < LINES; ++line) {
            for (int depth = 0; depth < 16; ++depth)
                words[depth][line] = reinterpret_cast<const uint16_t*>(operand.bytes[line])[depth];
        }
        for (int depth = 0; depth < 16; ++depth) {
            for (int line = 0; line < LINES; ++line) {
                const int word = words[depth][line], field = word >> 10 & 31;
                values[depth][line] = half_to_float(word);
                exponents[depth][line] = field == 31     ? NOT_FINITE
                                         : word & 0x7fff ? (field ? field : 1) - 15
                                                         : ZERO;
            }
        }
    }
};

typedef float Floats __attribute__((vector_size(32)));
typedef int Ints __attribute__((vector_size(32)));
typedef double Doubles __attribute__((vector_size(64)));
typedef u64 Longs __attribute__((vector_size(64)));

inline void add_products(Sums& sums, const Halves<16>& a, const Halves<8>& b, int depth) {
    const bool is_from_hopper = launch->capability >= 90;
    const int group = is_from_hopper ? depth : 8, kept_bits = is_from_hopper ? 25 : 24;
    auto larger = [](Ints x, Ints y) { return x > y ? x : y; };
    for (int first = 0; first < depth; first += group) {
        for (int row = 0; row < 16; ++row) {
            Floats& sum = *reinterpret_cast<Floats*>(sums.bits[row]);
            // The floor keeps the scale finite, and is far below any product of halves.
            Ints top = larger((Ints(sum) >> 23 & 255) - 127, Ints{} - 100);
            for (int k = first; k < first + group; ++k)
                top = larger(top, a.exponents[k][row] + *(const Ints*)b.exponents[k]);
            const Ints is_finite = top < 128;
            top = is_finite ? top : 0;
            const Floats scale = Floats((127 + kept_bits - top) << 23);
            Doubles total =
                __builtin_convertvector(__builtin_convertvector(sum * scale, Ints), Doubles);
            for (int eight = first; eight < first + group; eight += 8) {  // eight fit 32 bits
                Ints part = {};
                for (int k = eight; k < eight + 8; ++k) {
                    const Floats product = a.values[k][row] * *(const Floats*)b.values[k];
                    part += __builtin_convertvector(product * scale, Ints);
                }
                total += __builtin_convertvector(part, Doubles);
            }
            const Doubles truncated = Doubles(Longs(total) & ~u64(0) << 29);
            const Floats unit = Floats((127 - kept_bits + top) << 23);
            sum = is_finite ? __builtin_convertvector(truncated, Floats) * unit : Floats{} + NAN;
        }
    }
}

inline void add_products(Sums& sums, const Operand<16>& a, const Operand<8>& b) {
    for (int row = 0; row < 16; ++row) {
        for (int column = 0; column < 8; ++column) {
            int sum = 0;
            for (int k = 0; k < 32; ++k)
                sum += int8_t(a.bytes[row][k]) * int8_t(b.bytes[column][k]);
            sums.bits[row][column] += sum;
        }
    }
}
