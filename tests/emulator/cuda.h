// Just enough of CUDA C++ for g++ to build the shipped kernels. scheduler.cpp runs them.
#pragma once

struct Dim {
    unsigned x, y, z;
};
extern Dim threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// What each lane of a warp handed to a collective operation.
struct Lanes {
    alignas(8) unsigned char bytes[32][32];
};

[[noreturn]] void fail(const char* message);
void block_barrier();
// Waits for the whole warp. `operation` must be the same in every lane.
const Lanes& exchange(int operation, const void* value, int size);
unsigned char* dynamic_shared();
void check_dynamic_shared(const void* address, int size);
void start_copy(void* to, const void* from);
void commit_copies();
void wait_for_copies(int pending);
void multiply_add(float* sums, const unsigned* a, unsigned b0, unsigned b1);
void multiply_add(int* sums, const unsigned* a, unsigned b0, unsigned b1);
float half_to_float(unsigned short bits);
unsigned short float_to_half(float value);

template <typename T>
T from_lane(const Lanes& lanes, int lane) {
    T value;
    __builtin_memcpy(&value, lanes.bytes[lane], sizeof value);
    return value;
}

template <typename T>
const Lanes& share(int operation, unsigned mask, T value) {
    if (mask != 0xffffffffu) fail("only whole-warp masks are emulated");
    return exchange(operation, &value, sizeof value);
}

inline int lane() { return threadIdx.x % 32; }

template <typename To, typename From>
To bits_as(From value) {
    return __builtin_bit_cast(To, value);
}

// Calls a kernel as the driver does: from pointers to each argument's bytes.
template <int... PLACE>
struct Places {};

template <typename... Parameters, int... PLACE>
void call(void (*kernel)(Parameters...), void** arguments, Places<PLACE...>) {
    kernel(*static_cast<Parameters*>(arguments[PLACE])...);
}

template <typename... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
    call(kernel, arguments, Places<__integer_pack(int(sizeof...(Parameters)))...>());
}

// Each parameter's size in bytes, negative for floating point, then a zero.
template <typename T>
constexpr int size_code = sizeof(T);
template <>
inline constexpr int size_code<float> = -4;
template <>
inline constexpr int size_code<double> = -8;

template <typename... Parameters>
void describe(void (*)(Parameters...), int* codes) {
    ((*codes++ = size_code<Parameters>), ...);
    *codes = 0;
}

}  // namespace emulator

#define EXPORT_KERNEL(name)                                                            \
    extern "C" void call_##name(void** arguments) { emulator::call(name, arguments); } \
    extern "C" void describe_##name(int* codes) { emulator::describe(name, codes); }

// Static shared memory goes in a section of its own, so that each block can start with it poisoned.
#define __shared__ static __attribute__((section("block_shared")))
extern "C" char __start_block_shared[] __attribute__((weak, visibility("hidden")));
extern "C" char __stop_block_shared[] __attribute__((weak, visibility("hidden")));
__shared__ __attribute__((used)) char section_anchor;
extern "C" char* shared_begin() { return __start_block_shared; }
extern "C" char* shared_end() { return __stop_block_shared; }

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

inline void __syncthreads() { emulator::block_barrier(); }
inline void __syncwarp() { emulator::share(1, ~0u, 0); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int source) {
    return emulator::from_lane<T>(emulator::share(2, mask, value), source & 31);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip) {
    return emulator::from_lane<T>(emulator::share(3, mask, value), emulator::lane() ^ flip);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, int step) {
    const int lane = emulator::lane();
    return emulator::from_lane<T>(emulator::share(4, mask, value),
                                  lane >= step ? lane - step : lane);
}

inline unsigned lanes_holding(const emulator::Lanes& lanes, int value) {
    unsigned found = 0;
    for (int lane = 0; lane < 32; ++lane)
        found |= unsigned(emulator::from_lane<int>(lanes, lane) == value) << lane;
    return found;
}

inline unsigned __match_any_sync(unsigned mask, int value) {
    return lanes_holding(emulator::share(5, mask, value), value);
}
inline unsigned __ballot_sync(unsigned mask, bool vote) {
    return lanes_holding(emulator::share(6, mask, int(vote)), 1);
}
inline int __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }

// There is no atomicAdd for floating point, so a kernel that used one would not build.
inline unsigned long long atomicAdd(unsigned long long* at, unsigned long long value) {
    return (*at += value) - value;
}
inline unsigned atomicAdd(unsigned* at, unsigned value) { return (*at += value) - value; }

inline unsigned atomicCAS(unsigned* at, unsigned expected, unsigned value) {
    const unsigned old = *at;
    if (old == expected) *at = value;
    return old;
}

inline int __float2int_rn(float value) { return __builtin_rintf(value); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline float __int_as_float(int bits) { return emulator::bits_as<float>(bits); }
inline float __uint_as_float(unsigned bits) { return emulator::bits_as<float>(bits); }
inline int __float_as_int(float value) { return emulator::bits_as<int>(value); }
inline double __longlong_as_double(long long bits) { return emulator::bits_as<double>(bits); }
inline long long __double_as_longlong(double value) { return emulator::bits_as<long long>(value); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }

namespace device_math {
inline float fmin(float a, float b) { return __builtin_fminf(a, b); }
inline float fmax(float a, float b) { return __builtin_fmaxf(a, b); }
inline double fmin(double a, double b) { return __builtin_fmin(a, b); }
inline double fmax(double a, double b) { return __builtin_fmax(a, b); }
inline float fminf(float a, float b) { return fmin(a, b); }
inline float fmaxf(float a, float b) { return fmax(a, b); }
inline float fabsf(float value) { return __builtin_fabsf(value); }
inline double fabs(double value) { return __builtin_fabs(value); }
inline double floor(double value) { return __builtin_floor(value); }
inline float sqrt(float value) { return __builtin_sqrtf(value); }
inline double sqrt(double value) { return __builtin_sqrt(value); }
}  // namespace device_math
using namespace device_math;

// The emulated version of kernels/ptx.cuh. Defining its guard leaves the real one out.
#define GPUKM_PTX_CUH

inline unsigned char* dynamic_shared_memory() { return emulator::dynamic_shared(); }
inline double float_to_double(float value) { return value; }
inline float double_to_float(double value) { return static_cast<float>(value); }
using emulator::commit_copies;
using emulator::float_to_half;
using emulator::half_to_float;
using emulator::multiply_add;

inline void copy_16_async(void* to, const void* from) { emulator::start_copy(to, from); }

template <int PENDING>
void wait_for_copies() {
    emulator::wait_for_copies(PENDING);
}

// PTX ISA, "ldmatrix": threads 8m to 8m + 7 give the rows of matrix m, and each group of four
// consecutive threads receives one row. Rows that share a bank count as a failure here.
inline void load_matrices(unsigned (&fragments)[4], const void* row) {
    emulator::check_dynamic_shared(row, 16);
    struct Offer {
        unsigned words[4];
        unsigned bank_group;
    } offer;
    __builtin_memcpy(offer.words, row, 16);
    offer.bank_group = reinterpret_cast<unsigned long>(row) / 16 % 8;
    const emulator::Lanes& lanes = emulator::share(7, ~0u, offer);
    const int lane = emulator::lane();
    for (int matrix = 0; matrix < 4; ++matrix) {
        fragments[matrix] =
            emulator::from_lane<Offer>(lanes, 8 * matrix + lane / 4).words[lane % 4];
    }
    for (int other = lane / 8 * 8; other < lane; ++other) {
        if (emulator::from_lane<Offer>(lanes, other).bank_group == offer.bank_group) {
            emulator::fail("ldmatrix has a bank conflict");
        }
    }
}
