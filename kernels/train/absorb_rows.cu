// The end of a training step: sums a cluster's rows, blends them into its centre, and packs that
// again. A cluster that got none only has its tallies decayed.
//
// A block owns every gridDim.y-th segment of a cluster, and takes its entries in ascending order,
// so that sums are repeatable. batches.cuh says what a segment is.
#include "train/batches.cuh"
#include "train/packed_table.cuh"
#include "train/tallies.cuh"
#include "vectors.cuh"

// What follows the d sums in a block's partial result.
enum { PARTIAL_WEIGHT, PARTIAL_ROWS, PARTIAL_EXTRAS };

// Each problem has `count` entries and k centres. Those take `padded_k` slots of `packed`, unless
// `center_slots` says where they are. With no `packed`, nothing is packed.
//
// If a cluster has several blocks, the last to arrive adds up their `partials`. None waits.
extern "C" __global__ void __launch_bounds__(256, 2)
    absorb_rows(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
                const index_t* __restrict__ listed, const double* __restrict__ batch_weights,
                const int* __restrict__ batch_labels, int count, int segment_entries, int segments,
                int* member_counts, const int* __restrict__ members, double* partials,
                int* arrivals, double decay, double hartigan, double* centers, double* tallies,
                float* factors, int k, int padded_k, const int* __restrict__ center_slots,
                const double* __restrict__ origin, double scale, int width,
                half_t* __restrict__ packed, float* __restrict__ biases,
                float* __restrict__ packed_factors) {
    __shared__ index_t indices[LISTED_MEMBERS];
    __shared__ double weights[LISTED_MEMBERS];
    __shared__ int entries[LISTED_MEMBERS], scratch[256 / WARP];
    double* parts = reinterpret_cast<double*>(dynamic_shared_memory());
    const int cluster = blockIdx.x, problem = cluster / k, stride = d + PARTIAL_EXTRAS;
    const double* own = tallies + TALLIES * static_cast<index_t>(cluster);
    double* center = centers + static_cast<index_t>(cluster) * d;
    const bool is_alone = gridDim.y == 1;
    partials += static_cast<index_t>(cluster) * gridDim.y * stride;
    double* result = is_alone ? center : partials + static_cast<index_t>(blockIdx.y) * stride;
    double mass = is_alone ? own[MASS] * decay : 0.0;
    int taken = 0;

    const auto hold = [&](int slot, int entry) {
        indices[slot] = listed[entry];
        weights[slot] = batch_weights[entry];
    };
    // Holds up to `held` entries by reading the labels from `next`, and returns where to go on.
    const auto hold_by_label = [&](int next, int end, int held) {
        for (int found = 0; found < held; next += blockDim.x) {
            const int entry = next + threadIdx.x;
            const int is_own = entry < end && batch_labels[entry] == cluster;
            const int owned = block_sum(is_own, scratch);
            if (owned == 0) continue;
            const int slot = found + block_prefix(is_own, scratch) - 1;
            if (is_own && slot < held) hold(slot, entries[slot] = entry);
            found += owned;
        }
        __syncthreads();
        return entries[held - 1] + 1;
    };
    const auto hold_listed = [&](const int* list, int held) {
#pragma unroll 1
        for (int i = threadIdx.x; i < held; i += blockDim.x) entries[i] = list[i];
        __syncthreads();
#pragma unroll 1
        for (int i = threadIdx.x; i < held; i += blockDim.x) {
            int rank = 0;
#pragma unroll 4
            for (int other = 0; other < held; ++other) rank += entries[other] < entries[i];
            hold(rank, entries[i]);
        }
        __syncthreads();
    };

#pragma unroll 1
    for (int segment = blockIdx.y; segment < segments; segment += gridDim.y) {
        const index_t list = static_cast<index_t>(cluster) * segments + segment;
        const int size = member_counts[list];
        int next = problem * count + segment * segment_entries;
        for (int done = 0, held; done < size; done += held, taken += held) {
            held = lesser(size - done, LISTED_MEMBERS);
            if (size <= LISTED_MEMBERS) hold_listed(members + list * LISTED_MEMBERS, held);
            else next = hold_by_label(next, (problem + 1) * count, held);
            const double kept = is_alone ? mass : taken > 0;
#pragma unroll 2
            for (int member = 0; member < held; ++member) mass += weights[member];
            add_up_rows(rows, affine, d, indices, weights, held, -1, parts,
                        [&](int column, double sum) {
                            if (kept > 0.0) sum = fma(kept, result[column], sum);
                            result[column] = is_alone ? sum / mass : sum;
                        });
        }
        if (size > 0 && threadIdx.x == 0) member_counts[list] = 0;
    }

    if (!is_alone) {
        if (threadIdx.x == 0) result[d + PARTIAL_WEIGHT] = mass;
        if (threadIdx.x == 0) result[d + PARTIAL_ROWS] = taken;
        if (!is_last_to_arrive(arrivals + cluster, gridDim.y)) return;
        const volatile double* all = partials;  // from other blocks, so read past the cache
        const auto adder_at = [=](int column) {
            return [=](double* total, index_t block) {
                const double value = all[block * stride + column];
                *total += all[block * stride + d + PARTIAL_ROWS] > 0.0 ? value : 0.0;
            };
        };
        // The totals take the first block's place. Its rows, which the adders read, come last.
        add_up<1>(stride, gridDim.y, parts, adder_at,
                  [&](int column, double sum) { partials[column] = sum; });
        const double kept = own[MASS] * decay;
        mass = kept + all[d + PARTIAL_WEIGHT];
        taken = all[d + PARTIAL_ROWS];
#pragma unroll 1
        for (int column = threadIdx.x; column < d && taken > 0; column += blockDim.x)
            center[column] = fma(kept, center[column], all[column]) / mass;
    }
    __syncthreads();  // the centre is written, and all have read the mass
    if (threadIdx.x >= WARP) return;

    if (UNIT && taken > 0) {
        const double length = write_center(center, d, true, [&](int c) { return center[c]; });
        if (!(length > 0.0)) {  // the rows cancel out, so the first stands in
            int entry = problem * count;
            while (batch_labels[entry] != cluster) ++entry;
            const Row row(rows, affine, listed[entry], d);
            write_center(center, d, false, [&](int c) { return row[c]; });
        }
        mass *= length;
    }
    const float earlier_factor = factors[cluster];
    __syncwarp();
    if (threadIdx.x == 0) {
        write_tallies(tallies, factors, cluster, mass, own[ONCE] * decay + taken,
                      own[TWICE] * decay * decay + taken, hartigan);
    }
    __syncwarp();
    if (packed == nullptr || (taken == 0 && factors[cluster] == earlier_factor)) return;
    const PackedTable table = {packed, biases, packed_factors, origin, scale, d, width};
    table.write(center_slots ? center_slots[cluster] : problem * padded_k + cluster % k, center,
                factors[cluster]);
}
