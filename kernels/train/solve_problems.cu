// A small problem's whole default fit in one block: seeding, the local search of
// kmeans/local_search.py, and Lloyd to a fixed point. problem.cuh says what a thread owns.
//
// It differs from the search on the host in that it weighs a split of every cluster, and cuts each
// at its mean. Here that costs only a few passes.
//
// OUT  the type that centres are stored in
#include "train/problem.cuh"

typedef OUT out_t;

constexpr int POWER_STEPS = 3;
// local_search.py explains these.
constexpr double LEAST_IMPROVEMENT = 1e-4, DEARER = 1.3, POORER = 0.8;
// What a cluster is in the present trial. One that is spared can only be a donor.
enum { FREE, SPARED, DONOR, VICTIM };

struct Cluster {
    double utility, weight, gain, lower_weight, dearness, promise, role;
};

// Each cluster's utility, and the halves and gain of a cut across its longest axis. It follows a
// run of Lloyd. `halves` has two vectors a cluster, and `axes` one.
__device__ __forceinline__ void weigh_clusters(Problem& problem, Cluster* clusters, double* axes,
                                               double* halves) {
    const int n = problem.n, d = problem.d, k = problem.k, lane = threadIdx.x % WARP;
    const SmallSums sums(k, d);
    for (int cluster = threadIdx.x / WARP; cluster < k; cluster += WARPS) {
        double utility = 0.0;
        for (int index = lane; index < n; index += WARP)
            if (problem.labels[index] == cluster) utility += problem.by_row[index];
        utility = lane_sum(utility);
        if (lane == 0) clusters[cluster].utility = utility;
    }
    for (int i = threadIdx.x; i < k * d; i += THREADS)
        axes[i] = uniform_at(problem.seed, problem.draws + i) - 0.5;
    problem.draws += k * d;

    // Steps of the power method, then the sums of the lower sides, then those of the upper.
    for (int side = -POWER_STEPS; side < 2; ++side) {
        __syncthreads();
        sums.clear();
        for (int first = threadIdx.x - lane; first < n; first += THREADS) {
            const int index = lesser(first + lane, n - 1), label = problem.labels[index];
            real_t values[COLUMNS];
            read_row(problem.row(index), d, values);
            double along = 0.0;
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) {
                if (c >= d) continue;
                values[c] -= static_cast<real_t>(problem.centers[label * d + c]);
                along += values[c] * axes[label * d + c];
            }
            const double share = side < 0 ? along : (along > 0.0) == side;
            sums.add(values, label, weight_of(problem.weights, index) * share, first + lane < n);
        }
        sums.end(sums.sums);
        __syncthreads();
        for (int cluster = threadIdx.x; cluster < k; cluster += THREADS) {
            const double *sum = sums.sums + cluster * (d + 1),
                         *center = problem.centers + cluster * d;
            double *half = halves + 2 * cluster * d, size = 1e-300, gap = 0.0;
            for (int c = 0; c < d; ++c) size = greater(size, fabs(sum[c]));
            for (int c = 0; c < d; ++c) {
                if (side < 0) axes[cluster * d + c] = sum[c] / size;
                else half[side * d + c] = center[c] + sum[c] / fmax(sum[d], 1e-300);
                if (side == 1) gap += term(half[c] - half[d + c]);
            }
            Cluster& own = clusters[cluster];
            if (side == 0) own.lower_weight = sum[d];
            if (side != 1) continue;
            own.weight = own.lower_weight + sum[d];
            own.gain = own.lower_weight / fmax(own.weight, 1e-300) * sum[d] * gap;
        }
    }
    __syncthreads();
}

// Moves up to `most` centres from where `best` has them, and returns how many.
__device__ __forceinline__ int make_moves(const Problem& problem, Cluster* clusters,
                                          const double* best, const double* halves, int most,
                                          double neighbourly, bool in_float32) {
    const int d = problem.d, k = problem.k;
    // The cluster with the lowest finite key, or k.
    const auto lowest = [&](auto key_of) {
        double key = infinity();
        int found = k;
        for (int cluster = threadIdx.x; cluster < k; cluster += THREADS) {
            if (key_of(cluster) < key) found = cluster;
            key = lesser(key, key_of(cluster));
        }
        return block_lowest(key, found, block_keys, block_indices);
    };
    const auto offer = [&](int own) { return clusters[own].gain * clusters[own].promise; };
    const auto loss = [&](int own) { return clusters[own].utility * clusters[own].dearness; };
    const auto reach = [&](int own) {
        return neighbourly * clusters[own].utility / fmax(clusters[own].weight, 1e-300);
    };
    for (int cluster = threadIdx.x; cluster < k; cluster += THREADS) clusters[cluster].role = FREE;
    int count = 0;
    for (; count < most; ++count) {
        const int donor = lowest([&](int own) -> double {
            return clusters[own].role < DONOR ? -offer(own) : infinity();
        });
        const int victim = lowest([&](int own) -> double {
            return clusters[own].role == FREE && own != donor ? loss(own) : infinity();
        });
        if (donor == k || victim == k || !(offer(donor) > loss(victim))) break;
        for (int own = threadIdx.x; own < k; own += THREADS) {
            double distance = 0.0;
            for (int c = 0; c < d; ++c) distance += term(best[own * d + c] - best[victim * d + c]);
            double& role = clusters[own].role;
            if (role == FREE && distance < fmax(reach(own), reach(victim))) role = SPARED;
            if (own == donor || own == victim) role = own == donor ? DONOR : VICTIM;
        }
        for (int i = threadIdx.x; i < 2 * d; i += THREADS) {
            const double value = halves[2 * donor * d + i];
            problem.centers[(i < d ? donor : victim) * d + i % d] =
                in_float32 ? float_to_double(double_to_float(value)) : value;
        }
    }
    __syncthreads();
    return count;
}

// `scratch` has n + k (5d + 7) values for each problem. `results` receives its inertia, and whether
// every cluster has weight.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    solve_problems(const row_t* __restrict__ rows, const double* __restrict__ weights, int n, int d,
                   int k, index_t seed, int trials, int iterations, int patience,
                   int trial_iterations, double trial_gain, double relaxation, double optimism,
                   double neighbourly, double charge, int max_iter, double* scratch,
                   out_t* __restrict__ centers, int* labels, double* __restrict__ results) {
    constexpr bool IN_FLOAT32 = sizeof(out_t) == sizeof(float);
    const index_t first = static_cast<index_t>(blockIdx.x) * n;
    const int cells = k * d;
    scratch += blockIdx.x * (n + index_t(k) * (5 * d + sizeof(Cluster) / sizeof(double)));
    double *best = scratch + n + cells, *axes = best + cells, *halves = axes + cells;
    Cluster* clusters = reinterpret_cast<Cluster*>(halves + 2 * cells);
    Problem problem = {
        rows + first * d,
        weights == nullptr ? nullptr : weights + first,
        n,
        d,
        k,
        scratch + n,
        labels + first,
        scratch,
        seed + (static_cast<unsigned long long>(blockIdx.x) << 40) * 0x9e3779b97f4a7c15ull,
        0};
    problem.place_seeds(trials);
    for (int cluster = threadIdx.x; cluster < k; cluster += THREADS)
        clusters[cluster] = {0.0, 0.0, 0.0, 0.0, optimism, 1.0, FREE};

    // One loop serves the trials and the final run, so that Lloyd is compiled once.
    double lowest = infinity(), inertia;
    int left = iterations, most = (k + 4) / 5, moves = 0, failures = 0;
    for (bool is_final = iterations == 0;;) {
        const int allowed = is_final ? max_iter - int(ceil((iterations - left) * charge))
                                     : lesser(left, trial_iterations);
        int unused = allowed;
        inertia = problem.lloyd(unused, is_final ? 1.0 : relaxation, is_final ? 0.0 : trial_gain,
                                IN_FLOAT32);
        if (is_final) break;
        left -= allowed - unused;
        const bool is_better = inertia < lowest * (1 - LEAST_IMPROVEMENT);
        for (int cluster = threadIdx.x; cluster < k; cluster += THREADS) {
            Cluster& own = clusters[cluster];
            if (own.role == VICTIM && is_better) own.dearness = optimism;
            if (own.role == DONOR && is_better) own.promise = 1.0;
            if (own.role == VICTIM && !is_better && moves == 1) own.dearness *= DEARER;
            if (own.role == DONOR && !is_better && moves == 1) own.promise *= POORER;
        }
        for (int i = threadIdx.x; i < cells; i += THREADS) {
            if (is_better) best[i] = problem.centers[i];
            else problem.centers[i] = best[i];
        }
        __syncthreads();
        if (is_better) lowest = inertia;
        else most = greater(moves / 2, 1);
        failures = is_better ? 0 : failures + 1;
        is_final = k == 1 || lowest == 0.0 || failures >= patience || left <= 2;
        if (is_final) continue;
        if (is_better) weigh_clusters(problem, clusters, axes, halves);
        moves = make_moves(problem, clusters, best, halves, most, neighbourly, IN_FLOAT32);
        is_final = moves == 0;
        --left;
    }

    const SmallSums sums(k, d);
    int empties = 0;
    for (int cluster = threadIdx.x; cluster < k; cluster += THREADS)
        empties += sums.sums[cluster * (d + 1) + d] == 0.0;
    empties = block_sum(empties, block_indices);
    for (int i = threadIdx.x; i < cells; i += THREADS) {
        const double value = problem.centers[i];
        out_t& stored = centers[static_cast<index_t>(blockIdx.x) * cells + i];
        if (IN_FLOAT32) stored = double_to_float(value);
        else stored = value;
    }
    if (threadIdx.x == 0) results[2 * blockIdx.x] = inertia;
    if (threadIdx.x == 0) results[2 * blockIdx.x + 1] = empties == 0;
}
