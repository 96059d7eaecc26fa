// Weighs splits of clusters; `CenterTable.weigh_moves` in backends/protocol.py gives the rules.
#include "vectors.cuh"

constexpr int THREADS = 128;  // also the rows in a set; those with weight 0 are unused
static_assert(THREADS < 256, "a count of rows fits a byte");

// The best cut across a set's longest axis, which the power method finds from `guess`.
// A block owns a set, and `lanes` lanes own a row to measure.
extern "C" __global__ void __launch_bounds__(THREADS, 3)
    cut_sets(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
             const index_t* __restrict__ members, const double* __restrict__ weights,
             const double* __restrict__ guess, int steps, int lanes, double* halves,
             double* __restrict__ gains, byte_t* __restrict__ counts) {
    __shared__ double shares[THREADS], pulls[THREADS], positions[THREADS], scratch[THREADS / WARP];
    __shared__ double parts[THREADS * VECTOR];
    __shared__ index_t member_rows[THREADS];
    __shared__ int indices[THREADS / WARP];
    const int own = threadIdx.x;
    members += static_cast<index_t>(blockIdx.x) * THREADS;
    member_rows[own] = members[own];
    halves += static_cast<index_t>(blockIdx.x) * 2 * (d + 2);
    const Row anchor(rows, affine, members[0], d);  // keeps a large offset out of the sums
    const double weight = weights[static_cast<index_t>(blockIdx.x) * THREADS + own];
    const double total = block_sum(weight, scratch);
    if (!(total > 0.0)) {
        if (own == 0) gains[blockIdx.x] = counts[blockIdx.x] = 0;
        return;
    }
    const double share = shares[own] = weight / fmax(total, 1e-300);
    const int used = block_sum(weight > 0.0 ? 1 : 0, indices);

    // Each member weighs the cut just above itself. Returns whether this one is below the best.
    const auto cut = [&](double position, double middle) {
        double below = 0.0, above = 0.0, pull = 0.0;
#pragma unroll 1
        for (int member = 0; member < used; ++member) {
            const bool stays = positions[member] <= position;
            below += stays ? shares[member] : 0.0;
            above += stays ? 0.0 : shares[member];
            pull += stays ? shares[member] * (positions[member] - middle) : 0.0;
        }
        const double gain = own < used && below * above > 0.0 ? pull * pull / (below * above) : 0.0;
        const int best = block_lowest(-gain, own, scratch, indices);
        if (own == best) {
            gains[blockIdx.x] = gain * total;
            counts[blockIdx.x] = used;
        }
        return own < used && position <= positions[best];
    };
    // This member's position along the axis in `halves`.
    const auto project = [&](double length) {
#pragma unroll 1
        for (int first = 0; first < used; first += THREADS / lanes) {
            const int member = first + own / lanes;
            const Row row(rows, affine, member_rows[lesser(member, used - 1)], d);
            double along = 0.0;
#pragma unroll 1
            for (int column = own % lanes * VECTOR; column < d; column += lanes * VECTOR) {
                const Vector<double> seen = columns_of(row, column);
                const Vector<double> base = columns_of(anchor, column);
#pragma unroll
                for (int i = 0; i < VECTOR; ++i)
                    along += (seen.values[i] - base.values[i]) * halves[column + i];
            }
#pragma unroll 1
            for (int gap = lanes / 2; gap > 0; gap /= 2)
                along += __shfl_xor_sync(ALL_LANES, along, gap);
            if (own % lanes == 0 && member < used) positions[member] = along / length;
        }
        __syncthreads();
        return own < used ? positions[own] : 0.0;
    };

    // Every turn adds up the members by their pulls, scaled so that the sizes of those add up to 1.
    // That gives the next axis and, in the last two turns, each side's mean.
    double position = guess[own];
    bool stays = false;
#pragma unroll 1
    for (int side = -steps; side < 2; ++side) {
        const double middle = block_sum(share * position, scratch);
        if (side == 0) stays = cut(position, middle);
        const double pull = share * (side < 0 ? position - middle : stays == (side == 0));
        const double all_pulls = block_sum(fabs(pull), scratch);
        pulls[own] = pull / fmax(all_pulls, 1e-300);
        __syncthreads();
        double squares = 0.0;
        add_up_rows(rows, affine, d, member_rows, pulls, used, members[0], parts,
                    [&](int column, double value) {
                        halves[column] = side < 0 ? value : value + anchor[column];
                        squares += value * value;
                    });
        // Its barriers also publish the axis.
        const double found = block_sum(side < 0 ? squares : pull > 0.0, scratch);
        if (side < 0) {
            position = project(fmax(sqrt(found), 1e-300));
        } else {
            if (own == 0) halves[d] = all_pulls;
            if (own == 0) halves[d + 1] = found;
            halves += d + 2;
        }
    }
}
