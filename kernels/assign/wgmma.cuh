// Inline PTX for Hopper's asynchronous matrix products, which four warps issue together.
#ifndef GPUKM_WGMMA_CUH
#define GPUKM_WGMMA_CUH

#include "ptx.cuh"

// Makes this thread's writes to shared memory visible to wgmma. A barrier must follow.
__device__ __forceinline__ void fence_proxy() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Orders earlier uses of the sums' registers before the products that follow.
__device__ __forceinline__ void fence_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until all but the warp's newest PENDING groups of products are done.
template <int PENDING>
__device__ __forceinline__ void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of `sum` across a fence or a wait.
__device__ __forceinline__ void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
__device__ __forceinline__ void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }

// Describes a tile whose lines of LINE_BYTES are swizzled in repeats of 8. The fields, in units of
// 16 bytes, are its start, a stride that swizzled tiles ignore, and the stride between repeats.
template <int LINE_BYTES>
__device__ __forceinline__ unsigned long long tile_descriptor(const void* tile) {
    constexpr unsigned long long REPEAT = 8 * LINE_BYTES / 16, SWIZZLE = LINE_BYTES == 128 ? 1 : 2;
    return (shared_address(tile) & 0x3ffff) / 16 | 1ull << 16 | REPEAT << 32 | SWIZZLE << 62;
}

#define SUMS_4(kind, i) kind(sums[i]), kind(sums[i + 1]), kind(sums[i + 2]), kind(sums[i + 3])
#define SUMS_16(kind, i) \
    SUMS_4(kind, i), SUMS_4(kind, i + 4), SUMS_4(kind, i + 8), SUMS_4(kind, i + 12)
#define SUMS_64(kind) SUMS_16(kind, 0), SUMS_16(kind, 16), SUMS_16(kind, 32), SUMS_16(kind, 48)
#define REGISTERS_64                                                                         \
    "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
    "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "  \
    "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "  \
    "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}"

// Starts sums (64 x 128, float) += a (64 x 16, half) * b (128 x 16, half), transposed.
__device__ __forceinline__ void wgmma(float (&sums)[64], unsigned long long a,
                                      unsigned long long b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 " REGISTERS_64
                 ", %64, %65, 1, 1, 1, 0, 0;"
                 : SUMS_64("+f")
                 : "l"(a), "l"(b));
}

// The same in int8, which is 32 deep.
__device__ __forceinline__ void wgmma(int (&sums)[64], unsigned long long a, unsigned long long b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 " REGISTERS_64 ", %64, %65, 1;"
                 : SUMS_64("+r")
                 : "l"(a), "l"(b));
}

#endif
