// Shuffles, votes and warp barriers. Only whole warps may use them.
#include <algorithm>

#include "machine.h"

namespace {

enum Shuffle { UP, DOWN, BUTTERFLY, INDEX };
enum Vote { ALL, ANY, BALLOT };

void check_members(Warp& warp, const Instruction& in) {
    if (warp(in, in.count - 1).low[0] != ALL_LANES) fail("only whole-warp masks are emulated");
}

// The operands are the result, whether its source was in range, the value, the lane and the clamp.
void shuffle(Warp& warp, const Instruction& in) {
    check_members(warp, in);
    const Register &values = warp(in, 2), &steps = warp(in, 3), &clamps = warp(in, 4);
    const int mode = in.operation->mode;
    Register found;
    alignas(32) int sources[LANES];
    EACH_LANE {
        const int step = steps.low[lane] & 31, segment = clamps.low[lane] >> 8 & 31;
        const int bound = (lane & segment) | (clamps.low[lane] & 31 & ~segment);
        const int source = mode == UP          ? lane - step
                           : mode == DOWN      ? lane + step
                           : mode == BUTTERFLY ? lane ^ step
                                               : (lane & segment) | (step & ~segment);
        found.high[lane] = mode == UP ? source >= bound : source <= bound;
        sources[lane] = found.high[lane] ? source : lane;
    }
    EACH_LANE found.low[lane] = values.low[sources[lane]];
    warp.merge(warp(in, 0).low, found.low);
    warp.merge(warp(in, 1).low, found.high);
}

void vote(Warp& warp, const Instruction& in) {
    check_members(warp, in);
    const u32 ballot = warp(in, 1).true_lanes();
    const int mode = in.operation->mode;
    const u32 result = mode == ALL ? ballot == ALL_LANES : mode == ANY ? ballot != 0 : ballot;
    warp.write(warp(in, 0), [&](int) { return result; });
}

template <typename T>
void match(Warp& warp, const Instruction& in) {
    check_members(warp, in);
    const Register& values = warp(in, 1);
    warp.write(warp(in, 0), [&](int own) {
        u32 same = 0;
        EACH_LANE same |= u32(values.get<T>(lane) == values.get<T>(own)) << lane;
        return same;
    });
}

void synchronize(Warp& warp, const Instruction& in) {
    check_members(warp, in);
    warp.synced_at = ++ticks.now;
}

Operation collective(Handler run, int mode = 0) { return {run, mode, 0, Flow::COLLECTIVE}; }

}  // namespace

Operation decode_collective(const Opcode& code) {
    const std::string& name = code.name();
    if (name == "bar" && code.has("warp")) return collective(synchronize);
    if (name == "match" && code.has("any"))
        return collective(code.type() == "b32" ? match<u32> : match<u64>);
    if (name == "vote" && !code.has("uni"))
        return collective(vote, code.has("all") ? ALL : code.has("any") ? ANY : BALLOT);
    if (name != "shfl") return {};
    const std::string modes[] = {"up", "down", "bfly", "idx"};
    return collective(shuffle, std::find(modes, modes + 4, code.type(1)) - modes);
}
