// Follows a matmul that split K across blocks: adds their parts in order, a thread for each pair of channels.
// Letting the last block do it would take a counter, and so a workspace that someone has zeroed.
#pragma once
#include "mma/partial_sums.cuh"
#include "ptx/overlap.cuh"

KERNEL(qk_matmul_arguments, QK_THREADS, 1) {
    const qk_output &output = arguments.output;
    const u32 index = block_index() * QK_THREADS + thread_index(), row_pairs = (output.n + 1) / 2;
    const int token = (int)(index / row_pairs), channel = (int)(index % row_pairs) * 2;
    let_next_kernel_start();
    wait_for_earlier_kernels();
    if (token >= output.m) return;
    OutputPair pair;
    pair.start(output, channel);
    const OutputPair::Values residual = pair.residual(output, token);
    PartialPair parts[QK_MAX_PARTS] = {};
#pragma unroll
    for (int rank = 0; rank < QK_MAX_PARTS; rank++)
        if (rank < (int)arguments.order.split.value)
            parts[rank] = global_load<PartialPair>(partial_pair(arguments, rank, token, channel));
#pragma unroll
    for (int rank = 1; rank < QK_MAX_PARTS; rank++) {
        parts[0].at[0] += parts[rank].at[0];
        parts[0].at[1] += parts[rank].at[1];
    }
    pair.store(output, token, parts[0].at[0], parts[0].at[1], residual);
}
