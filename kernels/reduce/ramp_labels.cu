// labels[i] += first + step x (i / length), from zero unless `keeps`. A thread owns a label.
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(256, 4)
    ramp_labels(index_t count, index_t length, int first, int step, int keeps,
                int* __restrict__ labels, const index_t* halt) {
    const index_t i = global_thread();
    if (!halted(halt) && i < count)
        labels[i] = (keeps ? labels[i] : 0) + first + step * (i / length);
}
