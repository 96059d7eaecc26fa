// Inline PTX for every card. Hopper's own is in assign/wgmma.cuh.
#ifndef GPUKM_PTX_CUH
#define GPUKM_PTX_CUH

#ifndef SHARED_ALIGNMENT
#define SHARED_ALIGNMENT 128
#endif

__device__ __forceinline__ unsigned char* dynamic_shared_memory() {
    extern __shared__ __align__(SHARED_ALIGNMENT) unsigned char memory[];
    return memory;
}

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// CuPy compiles with -ftz=true, so plain casts would flush subnormal floats. These keep them.
__device__ __forceinline__ double float_to_double(float value) {
    double result;
    asm("cvt.f64.f32 %0, %1;" : "=d"(result) : "f"(value));
    return result;
}

__device__ __forceinline__ float double_to_float(double value) {
    float result;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(value));
    return result;
}

__device__ __forceinline__ float half_to_float(unsigned short bits) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
    return result;
}

__device__ __forceinline__ unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// Loads four 8 x 8 matrices of halves. Lane 8m + r names row r of matrix m; each lane receives
// columns 2 (lane % 4) and 2 (lane % 4) + 1 of row lane / 4 from each matrix.
__device__ __forceinline__ void ldmatrix(unsigned (&fragments)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
                 : "r"(shared_address(row))
                 : "memory");
}

#if __CUDA_ARCH__ >= 800

// Starts copying 16 aligned bytes from global to shared memory.
__device__ __forceinline__ void copy_16_async(void* to, const void* from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :
                 : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from))
                 : "memory");
}

__device__ __forceinline__ void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until all but this thread's newest PENDING groups of copies have landed.
template <int PENDING>
__device__ __forceinline__ void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
}

// sums (16 x 8, float) += a (16 x 16, half) * b (16 x 8, half), across the warp.
__device__ __forceinline__ void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0,
                                    unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// sums (16 x 8, int) += a (16 x 32, int8) * b (32 x 8, int8). Each byte lies where it would above.
__device__ __forceinline__ void mma(int (&sums)[4], const unsigned (&a)[4], unsigned b0,
                                    unsigned b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#else

// Turing has no asynchronous copies, so these land at once.
__device__ __forceinline__ void copy_16_async(void* to, const void* from) {
    *static_cast<uint4*>(to) = __ldg(static_cast<const uint4*>(from));
}

__device__ __forceinline__ void commit_copies() {}

template <int PENDING>
__device__ __forceinline__ void wait_for_copies() {}

// Its products are 8 deep, with the same fragments as the halves of one that is 16 deep.
__device__ __forceinline__ void mma(float (&sums)[4], const unsigned (&a)[4], unsigned b0,
                                    unsigned b1) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        asm volatile(
            "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
    }
}

#endif
#endif
