// Runs a kernel a block at a time.
//
// Blocks and warps go in shuffled order, and a warp runs as far ahead as the barriers allow.
// Lanes that part at a branch run lowest instruction first, and join where they meet again.
#include <algorithm>
#include <climits>
#include <numeric>
#include <random>
#include <sstream>

#include "memory.h"

namespace {

std::mt19937 shuffler;
std::vector<Register> registers;
Warp warps[MOST_WARPS];

std::vector<int> shuffled(int count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), shuffler);
    return order;
}

void add_path(Warp& warp, int next, u32 lanes, bool is_waiting = false) {
    if (!lanes) return;
    auto later = warp.paths.begin();
    while (later != warp.paths.end() && later->next < next) ++later;
    if (later != warp.paths.end() && later->next == next)
        *later = {next, later->lanes | lanes, false};
    else warp.paths.insert(later, {next, lanes, is_waiting});
}

// Runs lanes until they part, wait or pass `limit`. Returns whether the warp is at a barrier.
bool run_path(Warp& warp, Path path, int limit) {
    for (int next = path.next;;) {
        if (next >= limit) return add_path(warp, next, path.lanes), false;
        const Instruction& in = launch->code[next++];
        const Operation& operation = *in.operation;
        launch->line = in.line;
        warp.active = path.lanes;
        if (in.guard >= 0)
            warp.active &= warp.registers[in.guard].true_lanes() ^ -u32(in.is_negated);
        if (!warp.active) continue;
        if (operation.flow == Flow::NEXT) {
            if (warp.has_products && !operation.is_move) check_no_sums_in_flight(warp, in);
            operation.run(warp, in);
        } else if (operation.flow == Flow::BRANCH && warp.active == path.lanes) {
            next = in.offset;
        } else if (operation.flow == Flow::BRANCH || operation.flow == Flow::EXIT) {
            add_path(warp, next, path.lanes & ~warp.active);
            if (operation.flow == Flow::BRANCH) add_path(warp, in.offset, warp.active);
            return false;
        } else if (warp.active != ALL_LANES) {
            add_path(warp, next, path.lanes & ~warp.active);
            return add_path(warp, next - 1, warp.active, true), false;
        } else if (operation.flow == Flow::BARRIER) {
            return add_path(warp, next, ALL_LANES), true;
        } else {
            operation.run(warp, in);
        }
    }
}

// Returns whether the warp stopped at a barrier rather than at its end.
bool run_warp(Warp& warp) {
    while (!warp.paths.empty()) {
        auto ready = std::ranges::find(warp.paths, false, &Path::is_waiting);
        if (ready == warp.paths.end())
            fail("the lanes of a warp did not all reach the same warp operation or barrier");
        const Path path = *ready;
        const auto later = warp.paths.erase(ready);
        if (run_path(warp, path, later == warp.paths.end() ? INT_MAX : later->next)) return true;
    }
    return false;
}

void broadcast(Register& to, u64 value) { EACH_LANE to.set(lane, value); }

void prepare_warps(int count) {
    registers.resize(std::max(registers.size(), size_t(count) * launch->register_count));
    for (int index = 0; index < count; ++index) {
        Register* own = &registers[size_t(index) * launch->register_count];
        warps[index].registers = own;
        warps[index].index = index;
        EACH_LANE own[THREAD].set<u64>(lane, index * LANES + lane);
        EACH_LANE own[LANE].set<u64>(lane, lane);
        broadcast(own[THREADS], launch->threads);
        for (int axis = 0; axis < 3; ++axis) broadcast(own[GRID_X + axis], launch->grid[axis]);
        for (int constant = 0; constant < launch->constant_count; ++constant)
            broadcast(own[SPECIALS + constant], launch->constants[constant]);
    }
}

void run_block(int block, int warp_count) {
    const int* grid = launch->grid;
    const int position[] = {block % grid[0], block / grid[0] % grid[1], block / grid[0] / grid[1]};
    for (int index = 0; index < warp_count; ++index) {
        Warp& warp = warps[index];
        for (int axis = 0; axis < 3; ++axis)
            broadcast(warp.registers[BLOCK_X + axis], position[axis]);
        const int lanes = std::min(LANES, launch->threads - index * LANES);
        warp.has_products = false;
        warp.paths = {{0, ALL_LANES >> (LANES - lanes), false}};
    }
    begin_block_memory();
    ticks.block_start = ticks.barrier = ++ticks.now;
    for (;;) {
        int waiting = 0;
        for (int index : shuffled(warp_count)) waiting += run_warp(warps[index]);
        if (waiting == 0) break;
        if (waiting < warp_count) fail("some threads exited while others waited at a barrier");
        ticks.barrier = ++ticks.now;
        note_barrier_for_products();
    }
    end_block_memory();
    end_block_products();
}

}  // namespace

u32 random_bits() { return shuffler(); }

void Warp::blend(u32* __restrict to, const u32* __restrict from) const {
    const u32 lanes = active;
    EACH_LANE to[lane] ^= (to[lane] ^ from[lane]) & -(lanes >> lane & 1);
}

// Returns null for an opcode that is not emulated.
extern "C" const Operation* decode(const char* text) {
    Opcode code;
    std::istringstream stream(text);
    for (std::string part; std::getline(stream, part, '.');) code.parts.push_back(part);
    const std::string& name = code.name();
    if (name == "bra") return new Operation{.flow = Flow::BRANCH};
    if (name == "ret" || name == "exit") return new Operation{.flow = Flow::EXIT};
    if (name == "trap") return new Operation{[](Warp&, const Instruction&) { fail("a trap"); }};
    if ((name == "bar" || name == "barrier") && code.parts[1] == "sync")
        return new Operation{.flow = Flow::BARRIER};
    for (auto family :
         {decode_tensor, decode_collective, decode_memory, decode_conversion, decode_arithmetic}) {
        if (const Operation found = family(code); found.run) return new Operation(found);
    }
    return nullptr;
}

// Returns null, or what went wrong.
extern "C" const char* run(Launch* own) {
    static std::string message;
    launch = own;
    const int warp_count = (launch->threads + LANES - 1) / LANES;
    try {
        prepare_warps(warp_count);
        begin_launch_memory();
        for (int block : shuffled(launch->grid[0] * launch->grid[1] * launch->grid[2]))
            run_block(block, warp_count);
        return nullptr;
    } catch (const Fault& fault) {
        message = fault.message;
    }
    try {
        end_block_products();  // forgets what the fault left in flight
    } catch (const Fault&) {
    }
    return message.c_str();
}
