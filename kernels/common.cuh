// Index types, and sums whose order is fixed.
//
// A process's first fit waits for the compiler, whose time follows the size of the code. So in all
// kernels, `#pragma unroll 1` marks loops that are short, or whose turns wait for each other
// anyway.
#ifndef GPUKM_COMMON_CUH
#define GPUKM_COMMON_CUH

#include "ptx.cuh"

typedef long long index_t;
typedef unsigned char byte_t;
typedef unsigned short half_t;  // the bits of a float16

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

// Kernels that take `halt` do nothing once it is set, so the host can queue work ahead.
__device__ __forceinline__ bool halted(const index_t* halt) {
    return halt != nullptr && *halt != 0;
}

__device__ __forceinline__ float infinity() { return __int_as_float(0x7f800000); }

__device__ __forceinline__ index_t global_thread() {
    return static_cast<index_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

// For kernels with a warp for each centre, whose number fits 32 bits and so divides far faster.
__device__ __forceinline__ unsigned global_warp() {
    return blockIdx.x * (blockDim.x / WARP) + threadIdx.x / WARP;
}

__device__ __forceinline__ index_t grid_threads() {
    return static_cast<index_t>(gridDim.x) * blockDim.x;
}

template <typename T>
__device__ __forceinline__ T lesser(T a, T b) {
    return b < a ? b : a;
}

template <typename T>
__device__ __forceinline__ T greater(T a, T b) {
    return b > a ? b : a;
}

__device__ __forceinline__ double weight_of(const double* weights, index_t row) {
    return weights == nullptr ? 1.0 : weights[row];
}

// The next free place in a list that many threads append to.
__device__ __forceinline__ index_t claim_place(index_t* count) {
    return static_cast<index_t>(atomicAdd(reinterpret_cast<unsigned long long*>(count), 1ull));
}

// Whether this block is the last of `blocks` to call, in every thread. It may then read what the
// others wrote before they did, past the cache. `arrivals` starts at 0, and is left so.
__device__ __forceinline__ bool is_last_to_arrive(int* arrivals, int blocks) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        is_last = atomicAdd(arrivals, 1) == blocks - 1;
        if (is_last) *arrivals = 0;
    }
    __syncthreads();
    if (is_last) __threadfence();
    return is_last;
}

// The sum over each aligned group of LANES lanes, in every lane of it. The whole warp must call.
template <int GROUP = WARP, int UNROLLED = GROUP, typename T>
__device__ __forceinline__ T lane_sum(T value) {
#pragma unroll UNROLLED
    for (int step = GROUP / 2; step > 0; step /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

// The sum over this lane and all lower ones. The whole warp must call.
template <typename T>
__device__ __forceinline__ T lane_prefix(T value) {
#pragma unroll 1
    for (int step = 1; step < WARP; step *= 2) {
        const T lower = __shfl_up_sync(ALL_LANES, value, step);
        if (static_cast<int>(threadIdx.x) % WARP >= step) value += lower;
    }
    return value;
}

// The sum over the block, in every thread. `scratch` holds one value per warp.
template <typename T>
__device__ __forceinline__ T block_sum(T value, T* scratch) {
    value = lane_sum<WARP, 1>(value);
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % WARP == 0) scratch[threadIdx.x / WARP] = value;
    __syncthreads();
    const int lane = threadIdx.x % WARP;
    return lane_sum<WARP, 1>(lane < static_cast<int>(blockDim.x) / WARP ? scratch[lane] : T(0));
}

// The sum over this thread and all lower ones of the block. `scratch` holds one value per warp.
template <typename T>
__device__ __forceinline__ T block_prefix(T value, T* scratch) {
    value = lane_prefix(value);
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % WARP == WARP - 1) scratch[threadIdx.x / WARP] = value;
    __syncthreads();
#pragma unroll 1
    for (int warp = 0; warp < static_cast<int>(threadIdx.x) / WARP; ++warp) value += scratch[warp];
    return value;
}

// Leaves the lowest (distance, centre) pair of the warp in every lane; ties go to the lower centre.
__device__ __forceinline__ void warp_nearest(double& distance, int& center) {
#pragma unroll 1
    for (int step = WARP / 2; step > 0; step /= 2) {
        const double other_distance = __shfl_xor_sync(ALL_LANES, distance, step);
        const int other_center = __shfl_xor_sync(ALL_LANES, center, step);
        if (other_distance < distance || (other_distance == distance && other_center < center)) {
            distance = other_distance;
            center = other_center;
        }
    }
}

// The place with the block's lowest key, in every thread; ties go to the lower place. `keys` and
// `places` hold one value per warp.
__device__ __forceinline__ int block_lowest(double key, int place, double* keys, int* places) {
    warp_nearest(key, place);
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % WARP == 0) {
        keys[threadIdx.x / WARP] = key;
        places[threadIdx.x / WARP] = place;
    }
    __syncthreads();
    const int warp = threadIdx.x % WARP % (blockDim.x / WARP);
    key = keys[warp];
    place = places[warp];
    warp_nearest(key, place);
    return place;
}

#endif
