// Weighs and makes moves of centres; `CenterTable` in backends/protocol.py gives the rules.
#include "rows.cuh"
#include "train/tallies.cuh"

constexpr int THREADS = 128;  // also the rows in a set; those with weight 0 are unused

// The best cut across a set's longest axis, which the power method finds from `guess`.
// A block owns a set. Threads share out the columns to add rows up, and warps the rows to measure.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
    cut_sets(const row_t* __restrict__ rows, const double* __restrict__ affine, int d,
             const index_t* __restrict__ members, const double* __restrict__ weights,
             const double* __restrict__ guess, int steps, double* halves,
             double* __restrict__ results) {
    __shared__ double shares[THREADS], pulls[THREADS], positions[THREADS], scratch[THREADS / WARP];
    __shared__ int indices[THREADS / WARP];
    const int own = threadIdx.x, lane = threadIdx.x % WARP;
    members += static_cast<index_t>(blockIdx.x) * THREADS;
    halves += static_cast<index_t>(blockIdx.x) * 2 * (d + 2);
    const Row anchor(rows, affine, members[0], d);  // keeps a large offset out of the sums
    const double weight = weights[static_cast<index_t>(blockIdx.x) * THREADS + own];
    const double total = block_sum(weight, scratch);
    const double share = shares[own] = weight / fmax(total, 1e-300);
    const int used = block_sum(weight > 0.0 ? 1 : 0, indices);

    // The members' sum by `pull`, which is scaled so that its sizes add up to 1.
    const auto combine = [&](double pull, double* into, bool is_mean) {
        pulls[own] = pull / fmax(block_sum(fabs(pull), scratch), 1e-300);
        __syncthreads();
        double length = 0.0;
        for (int column = threadIdx.x; column < d; column += THREADS) {
            const double base = anchor[column];
            double value = 0.0;
            for (int member = 0; member < used; ++member)
                value += pulls[member] * (Row(rows, affine, members[member], d)[column] - base);
            into[column] = is_mean ? value + base : value;
            length += value * value;
        }
        return sqrt(block_sum(length, scratch));  // its barriers also publish the result
    };

    double position = guess[own];
    for (int step = 0; step < steps; ++step) {
        const double pull = share * (position - block_sum(share * position, scratch));
        const double length = fmax(combine(pull, halves, false), 1e-300);
        for (int member = threadIdx.x / WARP; member < used; member += THREADS / WARP) {
            const Row row(rows, affine, members[member], d);
            double along = 0.0;
            for (int column = lane; column < d; column += WARP)
                along += (row[column] - anchor[column]) * halves[column];
            along = lane_sum(along);
            if (lane == 0) positions[member] = along / length;
        }
        __syncthreads();
        position = own < used ? positions[own] : 0.0;
    }

    // Each member weighs the cut just above itself.
    const double middle = block_sum(share * position, scratch);
    double below = 0.0, above = 0.0, pull = 0.0;
    for (int member = 0; member < used; ++member) {
        const bool stays = positions[member] <= position;
        below += stays ? shares[member] : 0.0;
        above += stays ? 0.0 : shares[member];
        pull += stays ? shares[member] * (positions[member] - middle) : 0.0;
    }
    const double gain = own < used && below * above > 0.0 ? pull * pull / (below * above) : 0.0;
    const int best = block_lowest(-gain, own, scratch, indices);
    const bool stays = own < used && position <= positions[best];
    if (own == best) {
        results[2 * blockIdx.x] = gain * total;
        results[2 * blockIdx.x + 1] = used;
    }
    for (int side = 0; side < 2; ++side, halves += d + 2) {
        const double part = stays == (side == 0) ? share : 0.0;
        combine(part, halves, true);
        const double side_share = block_sum(part, scratch);
        const int side_rows = block_sum(part > 0.0 ? 1 : 0, indices);
        if (own == 0) halves[d] = side_share;
        if (own == 0) halves[d + 1] = side_rows;
    }
}

// Whether each victim is within reach of an earlier one. A block owns a victim, and a warp every
// fourth earlier one; blockIdx.y is the problem.
extern "C" __global__ void __launch_bounds__(THREADS, 8)
    find_redundant(const double* __restrict__ centers, int d, const index_t* __restrict__ victims,
                   const double* __restrict__ reaches, double* __restrict__ is_redundant) {
    __shared__ int scratch[THREADS / WARP];
    const index_t first = static_cast<index_t>(blockIdx.y) * gridDim.x, own = first + blockIdx.x;
    const double* center = centers + victims[own] * d;
    int close = 0;
    for (index_t other = first + threadIdx.x / WARP; other < own; other += THREADS / WARP) {
        const double *rival = centers + victims[other] * d,
                     reach = fmax(reaches[own], reaches[other]);
        double distance = 0.0;
        for (int start = 0; start < d && distance < reach; start += 4 * WARP) {  // most end early
            double part = 0.0;
            for (int column = start + threadIdx.x % WARP; column < lesser(d, start + 4 * WARP);
                 column += WARP)
                part += (center[column] - rival[column]) * (center[column] - rival[column]);
            distance += lane_sum(part);
        }
        close |= distance < reach;
    }
    close = block_sum(close, scratch);
    if (threadIdx.x == 0) is_redundant[own] = close > 0;
}

// A warp owns a move: an index into `halves`, a donor and a victim.
extern "C" __global__ void __launch_bounds__(THREADS, 6)
    restart_centers(const double* __restrict__ halves, const index_t* __restrict__ moves, int count,
                    int d, double hartigan, int to_unit, double* centers, double* tallies,
                    float* __restrict__ factors) {
    if (global_thread() / WARP >= count) return;
    const index_t* move = moves + 3 * (global_thread() / WARP);
    const double mass = tallies[TALLIES * move[1] + MASS];
    __syncwarp();  // every lane has read the mass
    for (int side = 0; side < 2; ++side) {
        const double* half = halves + (2 * move[0] + side) * (d + 2);
        write_center(centers + move[1 + side] * d, d, to_unit,
                     [&](int column) { return half[column]; });
        if (threadIdx.x % WARP == 0)
            write_tallies(tallies, factors, move[1 + side], mass * half[d], half[d + 1],
                          half[d + 1], hartigan);
    }
}

// A thread owns a label, and replaces it.
extern "C" __global__ void __launch_bounds__(256, 4)
    relabel(const int* __restrict__ replacements, index_t n, int* __restrict__ labels) {
    if (global_thread() < n) labels[global_thread()] = replacements[labels[global_thread()]];
}
