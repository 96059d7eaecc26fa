// A stable counting sort of row numbers by label, so that sums have one fixed order.
// Run rank_in_chunks, offset_chunks, prefix_sum (on the label counts), then scatter_rows.
#include "common.cuh"

// A warp owns a chunk of rows and that chunk's line of `table`, which ends up holding label counts.
extern "C" __global__ void __launch_bounds__(128, 6)
    rank_in_chunks(const int* __restrict__ labels, index_t n, int k, index_t chunk_rows,
                   index_t* table, int* __restrict__ ranks, const index_t* halt) {
    const index_t chunk = global_thread() / WARP;
    if (halted(halt) || chunk * chunk_rows >= n) return;
    const int lane = threadIdx.x % WARP;
    index_t* counts = table + chunk * k;
    for (int label = lane; label < k; label += WARP) counts[label] = 0;

    const index_t end = lesser(n, (chunk + 1) * chunk_rows);
    for (index_t first = chunk * chunk_rows; first < end; first += WARP) {
        const int label = first + lane < end ? labels[first + lane] : -1;
        const unsigned peers = __match_any_sync(ALL_LANES, label);
        const int earlier_peers = __popc(peers & ((1u << lane) - 1));
        __syncwarp();  // earlier counts are written
        const index_t before = label < 0 ? 0 : counts[label];
        __syncwarp();  // all have read theirs
        if (label < 0) continue;
        ranks[first + lane] = static_cast<int>(before) + earlier_peers;
        if (earlier_peers == 0) counts[label] = before + __popc(peers);
    }
}

// A warp owns a label, and turns its column of `table` into the count in all earlier chunks.
extern "C" __global__ void __launch_bounds__(128, 6)
    offset_chunks(index_t* __restrict__ table, int chunks, int k,
                  index_t* __restrict__ label_counts, const index_t* halt) {
    const index_t label = global_thread() / WARP;
    if (halted(halt) || label >= k) return;
    const int lane = threadIdx.x % WARP;
    index_t total = 0;
    for (int first = 0; first < chunks; first += WARP) {
        const index_t chunk = first + lane;
        const index_t count = chunk < chunks ? table[chunk * k + label] : 0;
        const index_t running = lane_prefix(count);
        if (chunk < chunks) table[chunk * k + label] = total + running - count;
        total += __shfl_sync(ALL_LANES, running, WARP - 1);
    }
    if (lane == 0) label_counts[label] = total;
}

// A thread owns a row.
extern "C" __global__ void __launch_bounds__(256, 4)
    scatter_rows(const int* __restrict__ labels, const int* __restrict__ ranks, index_t n, int k,
                 index_t chunk_rows, const index_t* __restrict__ table,
                 const index_t* __restrict__ starts, index_t* __restrict__ order,
                 const index_t* halt) {
    const index_t row = global_thread();
    if (halted(halt) || row >= n) return;
    const int label = labels[row];
    order[starts[label] + table[row / chunk_rows * k + label] + ranks[row]] = row;
}

// Turns each problem's own labels into indices among all problems' centres. A thread owns a row.
extern "C" __global__ void __launch_bounds__(256, 4)
    stack_labels(index_t count, index_t n, int k, int* __restrict__ labels, const index_t* halt) {
    const index_t row = global_thread();
    if (!halted(halt) && row < count) labels[row] += row / n * k;
}
