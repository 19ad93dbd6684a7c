// The second step of grouping many choices: a warp finds an expert's offset, and where each chunk's share follows it.
#pragma once
#include "experts/arguments.h"
#include "ptx/memory.cuh"
#include "ptx/overlap.cuh"

DEVICE int sum_through_lane(int value, int lane) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int earlier = from_lane(value, (lane - distance) & (WARP - 1));
        if (lane >= distance) value += earlier;
    }
    return value;
}

KERNEL(qk_group_arguments, QK_THREADS, 4) {
    const int expert = (int)block_index() * (QK_THREADS / WARP) + thread_index() / WARP, lane = thread_index() % WARP;
    const auto at = [&](int row, int chunk) { return ((i64)row * arguments.chunks + chunk) * 4; };
    const auto below = [&](int row, int chunk) { return global_load<int>(arguments.below + at(row, chunk)); };
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (expert > arguments.experts) return;

    // A lane has a run of consecutive chunks.
    const int run = (arguments.chunks + WARP - 1) / WARP, first = lane * run;
    const int end = first + run < arguments.chunks ? first + run : arguments.chunks;
    const int next = expert < arguments.experts ? expert + 1 : expert;
    int lower = 0, through = 0;
#pragma unroll 4
    for (int chunk = first; chunk < end; chunk++) {
        lower += below(expert, chunk);
        through += below(next, chunk);
    }
    const int offset = warp_sum(lower), own = through - lower;
    if (lane == 0) global_store(arguments.offsets + (i64)expert * 4, offset);
    if (expert == arguments.experts) return;
    int place = offset + sum_through_lane(own, lane) - own;
    for (int chunk = first; chunk < end; chunk++) {
        const int start = below(expert, chunk), stop = below(next, chunk);
        global_store(arguments.shifts + at(expert, chunk), place - start);
        place += stop - start;
    }
}
