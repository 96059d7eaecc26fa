// ldmatrix, mma and wgmma. Layouts are CuTe's, from its MMA and copy traits.
#include <utility>
#include <deque>
#include <memory>

#include "memory.h"
#include "products.h"

namespace {

// A CuTe layout from (lane, value) to an index, whose line varies fastest.
struct Layout {
    int lane_strides[2];  // for a shape of (4, 8)
    int value_shape[3];
    int value_strides[3];

    constexpr int operator()(int lane, int value) const {
        int index = lane % 4 * lane_strides[0] + lane / 4 * lane_strides[1];
        for (int mode = 0; mode < 3; ++mode) {
            index += value % value_shape[mode] * value_strides[mode];
            value /= value_shape[mode];
        }
        return index;
    }
};

// SM80_16x8x16_F16F16F16F16_TN. SM75_16x8x8's layouts are the first half of these.
constexpr Layout A_HALVES = {{32, 1}, {2, 2, 2}, {16, 8, 128}};
constexpr Layout B_HALVES = {{16, 1}, {2, 2, 1}, {8, 64, 0}};
// SM80_16x8x32_S32S8S8S32_TN
constexpr Layout A_BYTES = {{64, 1}, {4, 2, 2}, {16, 8, 256}};
constexpr Layout B_BYTES = {{32, 1}, {4, 2, 1}, {8, 128, 0}};
// SM80_16x8_Row. One warp's part of GMMA::CLayout_64xN is this, repeated every 8 columns.
constexpr Layout SUMS = {{32, 1}, {2, 2, 1}, {16, 8, 0}};

// The values in a register are adjacent in depth, so each register moves whole.
template <int LINES, Layout LAYOUT, int ITEM_BYTES>
Operand<LINES> gather(Warp& warp, const Instruction& in, int first, int count) {
    Operand<LINES> operand = {};
    for (int part = 0; part < count; ++part) {
        const Register& from = warp(in, first + part);
        const int base = LAYOUT(0, part * 4 / ITEM_BYTES);
#pragma GCC unroll 32
        EACH_LANE {
            const int index = base + LAYOUT(lane, 0);
            std::memcpy(&operand.bytes[index % LINES][index / LINES * ITEM_BYTES], &from.low[lane],
                        4);
        }
    }
    return operand;
}

template <typename Visitor>
void each_sum(Sums& sums, int value, Visitor visit) {
    const u32 base = SUMS(0, value);
#pragma GCC unroll 32
    EACH_LANE visit(lane, sums.bits[(base + SUMS(lane, 0)) % 16][(base + SUMS(lane, 0)) / 16]);
}

void read_sums(Sums& sums, int value, const Register& from) {
    each_sum(sums, value, [&](int lane, u32& bits) { bits = from.low[lane]; });
}

void write_sums(Sums& sums, int value, Register& to) {
    each_sum(sums, value, [&](int lane, u32& bits) { to.low[lane] = bits; });
}

// The operands are D, A, B and C. `mode` is 1 for int8, and `size` is the registers in B.
void mma(Warp& warp, const Instruction& in) {
    const int size = in.operation->size, a = 4, b = a + 2 * size, c = b + size;
    Sums sums;
    for (int value = 0; value < 4; ++value) read_sums(sums, value, warp(in, c + value));
    if (in.operation->mode) {
        add_products(sums, gather<16, A_BYTES, 1>(warp, in, a, 4),
                     gather<8, B_BYTES, 1>(warp, in, b, 2));
    } else {
        add_products(sums, Halves(gather<16, A_HALVES, 2>(warp, in, a, 2 * size)),
                     Halves(gather<8, B_HALVES, 2>(warp, in, b, size)), 8 * size);
    }
    for (int value = 0; value < 4; ++value) write_sums(sums, value, warp(in, value));
}

const unsigned char* read_16(const Warp& warp, u32 lane, u32 address) {
    const u32 offset = shared_offset(address, 16);
    for (int word = 0; word < 4; ++word)
        note_read<true>(shared_words[offset / 4 + word], warp, lane);
    return shared + offset;
}

// SM75_U32x4_LDSM_N: lane s offers bits 128 s onward, and value m of lane t takes bits
// 32 t + 1024 m onward. Lines of one matrix that share a bank count as a fault here.
void ldmatrix(Warp& warp, const Instruction& in) {
    const Register addresses = warp(in, in.count - 1);
    for (int matrix = 0; matrix < in.count - 1; ++matrix) {
        u32 banks = 0;
        for (int line = 0; line < 8; ++line) {
            const u32 lane = 8 * matrix + line, address = addresses.low[lane] + in.offset;
            std::memcpy(&warp(in, matrix).low[4 * line], read_16(warp, lane, address), 16);
            banks |= 1 << address / 16 % 8;
        }
        if (banks != 0xff) fail("ldmatrix has a bank conflict");
    }
}

// GmmaDescriptor, for operands whose depth is contiguous and swizzled.
struct Descriptor {
    u32 start, stride, line_bytes;

    explicit Descriptor(u64 bits)
        : start((bits & 0x3fff) << 4), stride((bits >> 32 & 0x3fff) << 4) {
        if (bits >> 62 == 0 || bits >> 49 & 7)
            fail("only swizzles with no base offset are emulated");
        line_bytes = 256 >> (bits >> 62);
        if (start % (8 * line_bytes) + 32 > line_bytes || start % 32 || stride % (8 * line_bytes))
            fail("a wgmma tile is misaligned");
    }

    // Swizzle<B, 4, 3>, of the address.
    u32 address(int line, int chunk) const {
        const u32 plain = start + line / 8 * stride + line % 8 * line_bytes + 16 * chunk;
        return plain ^ (plain >> 3 & (line_bytes - 16));
    }
};

// A wgmma in flight. Until it is waited for, its registers hold tickets: signalling NaNs that name
// a sum. Moves carry them along, as ptxas would by giving both ends one register.
struct Product {
    Descriptor a, b;
    std::shared_ptr<std::vector<Sums>> sums;
    bool is_int8, accumulates;
    u32 serial, group;
};

constexpr u32 TICKET = 0x7fa00000, SERIALS = 256;
u32 ticket(u32 serial, int value, int lane) { return TICKET | serial << 12 | lane << 7 | value; }

bool is_ticket(const Register& own) {
    return own.low[0] >> 20 == TICKET >> 20 && own.low[31] == (own.low[0] | 31 << 7);
}

struct Pipeline {
    std::deque<Product> products;
    u32 serial, groups;
    bool is_fenced;
    u64 proxy_fence, shared_proxy_fence;  // its last, and its last before a barrier
} pipelines[MOST_WARPS];

void fence_proxy(Warp& warp, const Instruction&) {
    pipelines[warp.index].proxy_fence = ++ticks.now;
}
void fence_products(Warp& warp, const Instruction&) { pipelines[warp.index].is_fenced = true; }
void commit_products(Warp& warp, const Instruction&) { ++pipelines[warp.index].groups; }

void check_visible(const Descriptor& tile, int first_line, int lines) {
    for (int line = first_line; line < first_line + lines; ++line) {
        for (int chunk = 0; chunk < 2; ++chunk) {
            const u64 stamp = shared_words[shared_offset(tile.address(line, chunk), 16) / 4].write;
            if (stamp >> THREAD_BITS >= pipelines[stamp % SEVERAL_LANES / LANES].shared_proxy_fence)
                fail("wgmma reads a write with no fence.proxy.async and barrier after it");
        }
    }
}

// The operands are the sums, both descriptors, and whether to add to the sums. `size` is N.
void wgmma(Warp& warp, const Instruction& in) {
    Pipeline& own = pipelines[warp.index];
    const int values = in.operation->size / 2;
    if (launch->threads % (4 * LANES)) fail("wgmma needs whole warpgroups");
    for (int operand = values; operand < values + 2; ++operand) {
        EACH_LANE {
            if (warp(in, operand).low[lane] != warp(in, operand).low[0])
                fail("lanes differ on a descriptor");
        }
    }
    Product product = {Descriptor(warp(in, values).get<u64>(0)),
                       Descriptor(warp(in, values + 1).get<u64>(0)),
                       nullptr,
                       bool(in.operation->mode),
                       bool(warp(in, values + 2).low[0] & 1),
                       ++own.serial % SERIALS,
                       own.groups};
    check_visible(product.a, warp.index % 4 * 16, 16);
    check_visible(product.b, 0, 2 * values);
    for (const Product& earlier : own.products) {
        bool is_same = true;
        for (int value = 0; value < values; ++value)
            is_same &= warp(in, value).low[0] == ticket(earlier.serial, value, 0);
        if (is_same) product.sums = earlier.sums;
    }
    if (!product.sums) {
        if (!own.is_fenced) fail("wgmma takes registers with no wgmma.fence before it");
        product.sums = std::make_shared<std::vector<Sums>>(values / 4);
        for (int value = 0; value < values; ++value)
            read_sums((*product.sums)[value / 4], value % 4, warp(in, value));
    }
    for (int value = 0; value < values; ++value)
        warp.write(warp(in, value), [&](int lane) { return ticket(product.serial, value, lane); });
    own.products.push_back(product);
    warp.has_products = true;
}

template <int LINES>
Operand<LINES> fetch(const Warp& warp, const Descriptor& tile, int first_line) {
    Operand<LINES> operand;
    for (int line = 0; line < LINES; ++line) {
        for (int chunk = 0; chunk < 2; ++chunk) {
            const u32 address = tile.address(first_line + line, chunk);
            std::memcpy(operand.bytes[line] + 16 * chunk, read_16(warp, line, address), 16);
        }
    }
    return operand;
}

// Shared memory is read only now, as late as a card could read it.
void wait_for_products(Warp& warp, const Instruction& in) {
    Pipeline& own = pipelines[warp.index];
    std::shared_ptr<std::vector<Sums>> finished[SERIALS];
    own.is_fenced = false;
    while (!own.products.empty() && own.products.front().group + warp(in, 0).low[0] < own.groups) {
        const Product& product = own.products.front();
        const Operand<16> a = fetch<16>(warp, product.a, warp.index % 4 * 16);
        const Halves<16> halves(a);
        int line = 0;
        for (Sums& sums : *product.sums) {
            const Operand<8> b = fetch<8>(warp, product.b, std::exchange(line, line + 8));
            if (!product.accumulates) sums = {};
            if (product.is_int8) add_products(sums, a, b);
            else add_products(sums, halves, Halves(b), 16);
        }
        finished[product.serial] = product.sums;
        own.products.pop_front();
    }
    warp.has_products = !own.products.empty();
    for (int index = SPECIALS + launch->constant_count; index < launch->register_count; ++index) {
        Register& held = warp.registers[index];
        if (!is_ticket(held)) continue;
        const u32 value = held.low[0] % 128;
        if (const auto& sums = finished[held.low[0] >> 12 & (SERIALS - 1)])
            write_sums(sums->at(value / 4), value % 4, held);
    }
}

}  // namespace

void check_no_sums_in_flight(Warp& warp, const Instruction& in) {
    for (int operand = 1; operand < in.count; ++operand) {
        if (is_ticket(warp(in, operand))) fail("a sum of wgmma is read before its wait");
    }
}

void note_barrier_for_products() {
    for (Pipeline& own : pipelines) own.shared_proxy_fence = own.proxy_fence;
}

void end_block_products() {
    bool is_in_flight = false;
    for (Pipeline& own : pipelines) {
        is_in_flight |= !own.products.empty();
        own.products.clear();
        own.is_fenced = false;
    }
    if (is_in_flight) fail("a warp exited with a wgmma in flight");
}

Operation decode_tensor(const Opcode& code) {
    const std::string& name = code.name();
    const bool is_int8 = code.has("s8"), is_half = code.has("f16") && code.has("f32");
    auto collective = [&](Handler run, int size = 0) {
        return Operation{run, is_int8, size, Flow::COLLECTIVE};
    };
    if (name == "fence" && code.has("async")) return collective(fence_proxy);
    if (name == "ldmatrix" && !code.has("trans")) return collective(ldmatrix);
    if (name == "mma" && is_half && code.has("m16n8k8")) return collective(mma, 1);
    if (name == "mma" && code.has(is_int8 ? "m16n8k32" : "m16n8k16") && (is_int8 || is_half))
        return collective(mma, 2);
    if (name != "wgmma") return {};
    if (code.has("fence")) return collective(fence_products);
    if (code.has("commit_group")) return collective(commit_products);
    if (code.has("wait_group")) return collective(wait_for_products);
    return is_int8 || is_half ? collective(wgmma, std::atoi(code.type(3).c_str() + 4))
                              : Operation{};
}
