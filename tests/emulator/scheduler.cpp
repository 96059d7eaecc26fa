// Runs a kernel with one fiber per thread, a block at a time.
//
// A fiber runs until it reaches a barrier or a warp operation. Blocks, warps and lanes go in
// shuffled order, and one warp runs as far ahead as the barriers allow, so a missing barrier shows.
// Shared memory starts poisoned, and an asynchronous copy poisons its target until it is waited
// for.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <numeric>
#include <random>
#include <vector>

struct Dim {
    unsigned x, y, z;
};
Dim threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

struct Lanes {
    alignas(8) unsigned char bytes[32][32];
};

namespace {

constexpr int MOST_THREADS = 1024, STACK_BYTES = 1 << 16, MOST_SHARED = 1 << 18, POISON = 0xff;
enum State { READY, AT_WARP, AT_BARRIER, DONE };

struct Copy {
    void* to;
    const void* from;
    int group;
};

struct Fiber {
    jmp_buf context;
    bool is_started;
    State state;
    int operation, exchanges, groups;
    std::deque<Copy> copies;
};

struct Warp {
    Lanes lanes[2];  // one is read while a lane that is further ahead fills the other
    float products[32][4];
    int products_of;
};

Fiber fibers[MOST_THREADS];
Warp warps[MOST_THREADS / 32];
alignas(128) unsigned char shared[MOST_SHARED];
int shared_bytes;
jmp_buf scheduler;
void (*kernel)(void**);
void** arguments;
const char* failure;
std::mt19937 shuffler;

Fiber& self() { return fibers[threadIdx.x]; }

void pause(State state) {
    self().state = state;
    if (!_setjmp(self().context)) _longjmp(scheduler, 1);
}

void fiber_main() {
    for (;;) {
        kernel(arguments);
        pause(DONE);
    }
}

void resume(int thread) {
    static char* stacks = new char[size_t(MOST_THREADS) * STACK_BYTES];
    threadIdx = {unsigned(thread), 0, 0};
    if (_setjmp(scheduler)) return;
    if (self().is_started) _longjmp(self().context, 1);
    self().is_started = true;
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack.ss_sp = stacks + size_t(threadIdx.x) * STACK_BYTES;
    start.uc_stack.ss_size = STACK_BYTES;
    makecontext(&start, fiber_main, 0);
    setcontext(&start);
}

std::vector<int> shuffled(int count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), shuffler);
    return order;
}

// Runs a warp until each of its lanes has finished or reached a block barrier.
void run_warp(int warp) {
    Fiber* lanes = fibers + 32 * warp;
    for (;;) {
        const unsigned draw = shuffler(), first = draw % 32, stride = (draw >> 5) % 32 | 1;
        for (unsigned i = 0; i < 32 && !failure; ++i) {
            const int lane = (first + i * stride) % 32;
            if (lanes[lane].state == READY) resume(32 * warp + lane);
        }
        const int waiting =
            std::count_if(lanes, lanes + 32, [](Fiber& f) { return f.state == AT_WARP; });
        if (failure || waiting == 0) return;
        for (int lane = 0; lane < 32; ++lane) {
            if (lanes[lane].state != AT_WARP || lanes[lane].operation != lanes[0].operation) {
                failure = "the lanes of a warp did not all reach the same warp operation";
                return;
            }
            lanes[lane].state = READY;
        }
    }
}

void run_block() {
    const int threads = blockDim.x;
    for (int thread = 0; thread < threads; ++thread) {
        Fiber& fiber = fibers[thread];
        fiber.state = READY;
        fiber.exchanges = fiber.groups = 0;
        fiber.copies.clear();
        warps[thread / 32].products_of = -1;
    }
    while (!failure) {
        for (int warp : shuffled(threads / 32)) run_warp(warp);
        const int done =
            std::count_if(fibers, fibers + threads, [](Fiber& f) { return f.state == DONE; });
        if (failure || done == threads) break;
        if (done) failure = "some threads exited while others waited at a barrier";
        for (int thread = 0; thread < threads; ++thread) fibers[thread].state = READY;
    }
    for (int thread = 0; thread < threads && !failure; ++thread) {
        if (!fibers[thread].copies.empty()) failure = "a thread exited with copies in flight";
    }
}

}  // namespace

[[noreturn]] void fail(const char* message) {
    failure = message;
    _longjmp(scheduler, 1);
}

void block_barrier() { pause(AT_BARRIER); }

const Lanes& exchange(int operation, const void* value, int size) {
    Lanes& lanes = warps[threadIdx.x / 32].lanes[self().exchanges++ % 2];
    std::memcpy(lanes.bytes[threadIdx.x % 32], value, size);
    self().operation = operation;
    pause(AT_WARP);
    return lanes;
}

unsigned char* dynamic_shared() { return shared; }

void check_dynamic_shared(const void* address, int size) {
    const auto offset = static_cast<const unsigned char*>(address) - shared;
    if (offset < 0 || offset + size > shared_bytes) fail("an address is outside shared memory");
    if (offset % size) fail("a shared address is misaligned");
}

void start_copy(void* to, const void* from) {
    check_dynamic_shared(to, 16);
    if (reinterpret_cast<uintptr_t>(from) % 16) fail("a global address is misaligned");
    std::memset(to, POISON, 16);
    self().copies.push_back({to, from, self().groups});
}

void commit_copies() { ++self().groups; }

void wait_for_copies(int pending) {
    auto& copies = self().copies;
    for (; !copies.empty() && copies.front().group < self().groups - pending; copies.pop_front()) {
        std::memcpy(copies.front().to, copies.front().from, 16);
    }
}

float half_to_float(unsigned short bits) {
    static const std::vector<float> table = [] {
        std::vector<float> values(1 << 16);
        for (int i = 0; i < 1 << 16; ++i) {
            const int exponent = i >> 10 & 31, fraction = i & 1023;
            const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                               : exponent     ? std::ldexp(1024.0f + fraction, exponent - 25)
                                              : std::ldexp(float(fraction), -24);
            values[i] = i >> 15 ? -size : size;
        }
        return values;
    }();
    return table[bits];
}

unsigned short float_to_half(float value) {
    const int sign = std::signbit(value) << 15;
    const float size = std::fabs(value);
    if (std::isnan(value)) return 0x7fff;
    if (size >= 65520.0f) return sign | 0x7c00;
    const int exponent = size < 0x1p-14f ? -14 : std::ilogb(size);
    return sign | (((exponent + 14) << 10) + int(std::nearbyint(std::ldexp(size, 10 - exponent))));
}

// PTX ISA, "Matrix fragments for mma.m16n8k16 with floating point type". With g = lane / 4 and
// t = lane % 4, element i of a lane's fragment is at
//     A: row g + 8 (i / 2 % 2), column 2t + i % 2 + 8 (i / 4)
//     B: row 2t + i % 2 + 8 (i / 2), column g
//     C: row g + 8 (i / 2), column 2t + i % 2
// The manual leaves rounding open, so the result is truncated, which is the less kind choice.
void multiply_add(float* sums, const unsigned* a, unsigned b0, unsigned b1) {
    const unsigned offer[6] = {a[0], a[1], a[2], a[3], b0, b1};
    const Lanes& lanes = exchange(8, offer, sizeof offer);
    Warp& warp = warps[threadIdx.x / 32];
    if (warp.products_of != self().exchanges) {  // the first lane to arrive works for all
        warp.products_of = self().exchanges;
        float left[16][16], right[16][8], product[16][8] = {};
        for (int lane = 0; lane < 32; ++lane) {
            unsigned short halves[12];
            std::memcpy(halves, lanes.bytes[lane], sizeof halves);
            const int g = lane / 4, t = lane % 4;
            for (int i = 0; i < 8; ++i)
                left[g + 8 * (i / 2 % 2)][2 * t + i % 2 + 8 * (i / 4)] = half_to_float(halves[i]);
            for (int i = 0; i < 4; ++i)
                right[2 * t + i % 2 + 8 * (i / 2)][g] = half_to_float(halves[8 + i]);
        }
        for (int row = 0; row < 16; ++row) {
            for (int inner = 0; inner < 16; ++inner) {
                for (int column = 0; column < 8; ++column)
                    product[row][column] += left[row][inner] * right[inner][column];
            }
        }
        for (int lane = 0; lane < 32; ++lane) {
            for (int i = 0; i < 4; ++i)
                warp.products[lane][i] = product[lane / 4 + 8 * (i / 2)][lane % 4 * 2 + i % 2];
        }
    }
    for (int i = 0; i < 4; ++i) {
        const double exact = double(sums[i]) + warp.products[threadIdx.x % 32][i];
        uint64_t bits;
        std::memcpy(&bits, &exact, 8);
        bits &= ~uint64_t(0) << 29;
        double truncated;
        std::memcpy(&truncated, &bits, 8);
        sums[i] = float(truncated);
    }
}

// PTX ISA, "Matrix fragments for mma.m16n8k32". Element i of a lane's fragment is at
//     A: row g + 8 (i / 4 % 2), column 4t + i % 4 + 16 (i / 8)
//     B: row 4t + i % 4 + 16 (i / 4), column g
// and C is as above.
void multiply_add(int* sums, const unsigned* a, unsigned b0, unsigned b1) {
    const unsigned offer[6] = {a[0], a[1], a[2], a[3], b0, b1};
    const Lanes& lanes = exchange(9, offer, sizeof offer);
    for (int i = 0; i < 4; ++i) {
        const int row = threadIdx.x % 32 / 4 + 8 * (i / 2), column = threadIdx.x % 4 * 2 + i % 2;
        for (int inner = 0; inner < 32; ++inner) {
            const int t = inner % 16 / 4;
            const int8_t left =
                lanes.bytes[row % 8 * 4 + t][inner % 4 + row / 8 * 4 + inner / 16 * 8];
            const int8_t right = lanes.bytes[column * 4 + t][16 + inner % 4 + inner / 16 * 4];
            sums[i] += left * right;
        }
    }
}

}  // namespace emulator

// Returns null, or what went wrong.
extern "C" const char* launch(void (*call)(void**), void** values, unsigned blocks_x,
                              unsigned blocks_y, unsigned threads, int dynamic_bytes,
                              char* static_begin, char* static_end) {
    using namespace emulator;
    kernel = call;
    arguments = values;
    shared_bytes = dynamic_bytes;
    gridDim = {blocks_x, blocks_y, 1};
    blockDim = {threads, 1, 1};
    failure = nullptr;
    constexpr int MARGIN = 256;
    for (int block : shuffled(blocks_x * blocks_y)) {
        blockIdx = {block % blocks_x, block / blocks_x, 0};
        std::memset(static_begin, POISON, static_end - static_begin);
        std::memset(shared, POISON, dynamic_bytes + MARGIN);
        run_block();
        unsigned char* margin = shared + dynamic_bytes;
        if (std::count(margin, margin + MARGIN, POISON) != MARGIN)
            failure = "a write passed the end of shared memory";
        if (failure) {
            for (Fiber& fiber : fibers) fiber.is_started = false;
            break;
        }
    }
    return failure;
}
