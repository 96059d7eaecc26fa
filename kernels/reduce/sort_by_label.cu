// A stable counting sort of entries by a digit of their labels, so that sums have one fixed order.
// Run rank_in_chunks, offset_chunks, prefix_sum (on the digit counts), then scatter_entries. Many
// labels take two passes, low digit first, and then find_starts. Negative labels are dropped.
#include "common.cuh"

// The entries of a pass: all n, or the first `*earlier_count` in an `earlier` pass's order.
struct Digits {
    const int* labels;
    const index_t *earlier, *earlier_count;
    index_t n;
    int shift, mask;

    __device__ __forceinline__ index_t count() const {
        return earlier == nullptr ? n : *earlier_count;
    }
    __device__ __forceinline__ index_t entry(index_t at) const {
        return earlier == nullptr ? at : earlier[at];
    }
    __device__ __forceinline__ int operator[](index_t at) const {
        const int label = labels[entry(at)];
        return label < 0 ? -1 : label >> shift & mask;
    }
};

// A warp owns a chunk of entries and that chunk's row of `table`, which ends up holding counts.
extern "C" __global__ void __launch_bounds__(128, 6)
    rank_in_chunks(const int* __restrict__ labels, const index_t* __restrict__ earlier,
                   const index_t* __restrict__ earlier_count, index_t n, int shift, int mask, int k,
                   index_t chunk_rows, index_t* table, int* __restrict__ ranks,
                   const index_t* halt) {
    const index_t chunk = global_thread() / WARP;
    if (halted(halt) || chunk * chunk_rows >= n) return;
    const Digits digits = {labels, earlier, earlier_count, n, shift, mask};
    const int lane = threadIdx.x % WARP;
    index_t* counts = table + chunk * k;
#pragma unroll 1
    for (int digit = lane; digit < k; digit += WARP) counts[digit] = 0;

    const index_t end = lesser(digits.count(), (chunk + 1) * chunk_rows);
#pragma unroll 1
    for (index_t first = chunk * chunk_rows; first < end; first += WARP) {
        const int digit = first + lane < end ? digits[first + lane] : -1;
        const unsigned peers = __match_any_sync(ALL_LANES, digit);
        const int earlier_peers = __popc(peers & ((1u << lane) - 1));
        __syncwarp();  // earlier counts are written
        const index_t before = digit < 0 ? 0 : counts[digit];
        __syncwarp();  // all have read theirs
        if (digit < 0) continue;
        ranks[first + lane] = static_cast<int>(before) + earlier_peers;
        if (earlier_peers == 0) counts[digit] = before + __popc(peers);
    }
}

// A block owns a digit, and turns its column of `table` into the count in all earlier chunks. A
// thread owns a run of chunks.
extern "C" __global__ void __launch_bounds__(256, 4)
    offset_chunks(index_t* __restrict__ table, int chunks, int k,
                  index_t* __restrict__ digit_counts, const index_t* halt) {
    __shared__ index_t scratch[256 / WARP];
    if (halted(halt)) return;
    const int run = (chunks + blockDim.x - 1) / blockDim.x;
    const index_t begin = threadIdx.x * run, end = lesser<index_t>(begin + run, chunks);
    index_t own = 0;
#pragma unroll 2
    for (index_t chunk = begin; chunk < end; ++chunk) own += table[chunk * k + blockIdx.x];
    index_t passed = block_prefix(own, scratch) - own;
#pragma unroll 2
    for (index_t chunk = begin; chunk < end; ++chunk) {
        const index_t count = table[chunk * k + blockIdx.x];
        table[chunk * k + blockIdx.x] = passed;
        passed += count;
    }
    if (threadIdx.x == blockDim.x - 1) digit_counts[blockIdx.x] = passed;
}

// A thread owns an entry.
extern "C" __global__ void __launch_bounds__(256, 4)
    scatter_entries(const int* __restrict__ labels, const index_t* __restrict__ earlier,
                    const index_t* __restrict__ earlier_count, index_t n, int shift, int mask,
                    int k, index_t chunk_rows, const index_t* __restrict__ table,
                    const int* __restrict__ ranks, const index_t* __restrict__ starts,
                    index_t* __restrict__ order, const index_t* halt) {
    const Digits digits = {labels, earlier, earlier_count, n, shift, mask};
    const index_t at = global_thread();
    if (halted(halt) || at >= digits.count()) return;
    const int digit = digits[at];
    if (digit >= 0)
        order[starts[digit] + table[at / chunk_rows * k + digit] + ranks[at]] = digits.entry(at);
}

// Where each label, up to k, starts among `*count` sorted entries. A thread owns a label.
extern "C" __global__ void __launch_bounds__(128, 6)
    find_starts(const int* __restrict__ labels, const index_t* __restrict__ order,
                const index_t* __restrict__ count, int k, index_t* __restrict__ starts,
                const index_t* halt) {
    if (halted(halt) || global_thread() > k) return;
    index_t low = 0;
    for (index_t high = *count; low < high;) {
        const index_t middle = (low + high) / 2;
        if (labels[order[middle]] < global_thread()) low = middle + 1;
        else high = middle;
    }
    starts[global_thread()] = low;
}
