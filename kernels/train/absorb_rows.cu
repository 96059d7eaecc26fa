// The end of a training step where clusters get few rows each: sums a cluster's rows, blends them
// into its centre, and packs that again. A cluster that got none only has its tallies decayed.
//
// A block owns a cluster, and takes its entries in ascending order, so that sums are repeatable.
#include "train/batches.cuh"
#include "train/packed_table.cuh"
#include "train/tallies.cuh"
#include "vectors.cuh"

// Each problem has `count` entries and k centres. Those take `padded_k` slots of `packed`, unless
// `center_slots` says where they are. With no `packed`, nothing is packed.
extern "C" __global__ void __launch_bounds__(256, 2)
    absorb_rows(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
                const index_t* __restrict__ listed, const double* __restrict__ batch_weights,
                const int* __restrict__ batch_labels, int count, int* member_counts,
                const int* __restrict__ members, double decay, double hartigan, int to_unit,
                double* centers, double* tallies, float* factors, int k, int padded_k,
                const int* __restrict__ center_slots, const double* __restrict__ origin,
                double scale, int width, half_t* __restrict__ packed, float* __restrict__ biases,
                float* __restrict__ packed_factors) {
    __shared__ index_t indices[LISTED_MEMBERS];
    __shared__ double weights[LISTED_MEMBERS];
    __shared__ int entries[LISTED_MEMBERS], scratch[256 / WARP];
    double* parts = reinterpret_cast<double*>(dynamic_shared_memory());
    const index_t cluster = blockIdx.x;
    const int size = member_counts[cluster];
    const double* own = tallies + TALLIES * cluster;
    double* center = centers + cluster * d;
    double mass = own[MASS] * decay;

    const auto hold = [&](int slot, int entry) {
        indices[slot] = listed[entry];
        weights[slot] = batch_weights[entry];
    };
    const auto blend = [&](int held) {
        __syncthreads();
        const double kept = mass;
        for (int member = 0; member < held; ++member) mass += weights[member];
        add_up_rows(
            rows, affine, d, indices, weights, held, -1, parts,
            [&](int column, double sum) { center[column] = (kept * center[column] + sum) / mass; });
    };

    // One loop serves both ways of finding the entries, so that `blend` is compiled once.
    int next = cluster / k * count;
    for (int done = 0, held; done < size; done += held) {
        held = lesser(size - done, LISTED_MEMBERS);
        if (size <= LISTED_MEMBERS) {
            for (int i = threadIdx.x; i < size; i += blockDim.x)
                entries[i] = members[cluster * LISTED_MEMBERS + i];
            __syncthreads();
            for (int i = threadIdx.x; i < size; i += blockDim.x) {
                int rank = 0;
                for (int other = 0; other < size; ++other) rank += entries[other] < entries[i];
                hold(rank, entries[i]);
            }
        } else {  // the list overflowed, so the labels are read
            const int end = (cluster / k + 1) * count;
            for (int found = 0; found < held; next += blockDim.x) {
                const int entry = next + threadIdx.x;
                const int is_own = entry < end && batch_labels[entry] == cluster;
                if (block_sum(is_own, scratch) == 0) continue;
                const int slot = found + block_prefix(is_own, scratch) - 1;
                if (is_own && slot < held) hold(slot, entries[slot] = entry);
                found += block_sum(is_own, scratch);
            }
            next = entries[held - 1] + 1;
        }
        blend(held);
    }
    __syncthreads();  // all have read the count and the mass
    if (threadIdx.x >= WARP) return;

    if (size > 0 && to_unit) {
        const double length = write_center(center, d, true, [&](int c) { return center[c]; });
        const Row row(rows, affine, indices[0], d);  // for rows that cancel out
        if (!(length > 0.0)) write_center(center, d, false, [&](int c) { return row[c]; });
        mass *= length;
    }
    const float earlier_factor = factors[cluster];
    __syncwarp();
    if (threadIdx.x == 0) {
        member_counts[cluster] = 0;
        write_tallies(tallies, factors, cluster, mass, own[ONCE] * decay + size,
                      own[TWICE] * decay * decay + size, hartigan);
    }
    __syncwarp();
    if (packed == nullptr || (size == 0 && factors[cluster] == earlier_factor)) return;
    const PackedTable table = {packed, biases, packed_factors, origin, scale, d, width};
    table.write(center_slots ? center_slots[cluster] : cluster / k * padded_k + cluster % k, center,
                factors[cluster]);
}
