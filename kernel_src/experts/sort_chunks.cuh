// The first step of grouping many choices: a block sorts a chunk of them, by counting.
#pragma once
#include "experts/choices.cuh"
#include "ptx/overlap.cuh"

static_assert(QK_THREADS == QK_CHUNK_CHOICES, "a thread for each choice");

DEVICE int keys_below(int key) {
    int count = 0;
#pragma unroll 8
    for (int at = 0; at < QK_CHUNK_CHOICES * 4; at += 16) {
        const auto keys = shared_load<Vector<int, 4>>(shared_base() + at);
#pragma unroll
        for (int i = 0; i < 4; i++) count += keys.at[i] < key;
    }
    return count;
}

KERNEL(qk_group_arguments, QK_THREADS, 4) {
    const int chunk = (int)block_index(), choice = chunk * QK_CHUNK_CHOICES + thread_index();
    let_next_kernel_start();
    wait_for_earlier_kernels();
    const int first_key = expert_of(arguments, choice) * QK_CHUNK_CHOICES;
    shared_store(shared_base() + thread_index() * 4, first_key + thread_index());
    block_sync();
    if (choice < arguments.choices)
        global_store(arguments.sorted + (i64)choice * 4, first_key + keys_below(first_key + thread_index()));
    for (int expert = thread_index(); expert <= arguments.experts; expert += QK_THREADS)
        global_store(arguments.below + ((i64)expert * arguments.chunks + chunk) * 4,
                     keys_below(expert * QK_CHUNK_CHOICES));
}
