// The matmul on Hopper: N_WARPS consumer warps, and after them one thread that feeds them by bulk copies.
#pragma once
#include "wgmma/cluster_sum.cuh"
#include "wgmma/consumer.cuh"

// With 128 sums a thread, consumers borrow the registers of a whole producer warpgroup.
constexpr bool BORROW_REGISTERS = QK_THREADS == (N_WARPS + 4) * WARP;

DEVICE void consume(const qk_matmul_arguments &arguments, const BlockPlace &place, const Ring &ring,
                    const ClusterSum &cluster, int warp, int lane) {
    Consumer consumer;
    OutputPair pairs[STRIPS];
    int first_fragments[STRIPS], owners[STRIPS];
#pragma unroll
    for (int s = 0; s < STRIPS; s++) {
        const int strip = Consumer::strip_of(warp, s);
        consumer.strips[s].start(arguments.weights, existing_strip(arguments.weights, place.strip + strip), lane);
        first_fragments[s] = strip * FRAGMENTS;
        owners[s] = (int)((u32)first_fragments[s] % (u32)cluster.split);
    }
    wait_for_earlier_kernels();
#pragma unroll
    for (int s = 0; s < STRIPS; s++)
        pairs[s].start(arguments.output, lane_channel(place.strip + Consumer::strip_of(warp, s), lane));

    consumer.run(ring, place.k_tiles, warp, lane);

    const int token = lane_token(place, 0, lane);
    if (cluster.split == 1) {
#pragma unroll
        for (int s = 0; s < STRIPS; s++) store_strip(arguments.output, pairs[s], token, consumer.sums[s]);
        return;
    }
    if constexpr (ClusterSum::IN_RING) cluster_arrive();
    cluster_wait();
#pragma unroll
    for (int s = 0; s < STRIPS; s++) cluster.send(consumer.sums[s], first_fragments[s], owners[s], lane);
    barrier_wait(cluster.arrived, 0);
#pragma unroll
    for (int s = 0; s < STRIPS; s++)
        cluster.store_owned(arguments.output, pairs[s], token, first_fragments[s], owners[s], lane);
}

KERNEL(qk_matmul_arguments, QK_THREADS, QK_RESIDENT_BLOCKS) {
    const int warp = warp_uniform(thread_index() / WARP), lane = thread_index() % WARP;
    const BlockPlace place(arguments);
    const Ring ring(arguments.stages);
    const ClusterSum cluster(ring, arguments.split, place.rank);
    if (warp == N_WARPS) {
        if (lane == 0) tensor_map_prefetch(arguments.x_map);
        ring.init_barriers(lane);
        if (lane == 0 && cluster.split > 1) cluster.init_barrier();
        barrier_publish();
    }
    block_sync();
    if (cluster.split > 1 && (warp >= N_WARPS || !ClusterSum::IN_RING)) cluster_arrive();
    let_next_kernel_start();
    if (warp >= N_WARPS) {
        if constexpr (BORROW_REGISTERS) registers_shrink<40>();
        if (warp == N_WARPS && lane == 0) Producer{arguments, place, ring}.run();
    } else {
        if constexpr (BORROW_REGISTERS) registers_grow<232>();
        consume(arguments, place, ring, cluster, warp, lane);
    }
}
