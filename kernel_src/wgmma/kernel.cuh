// The matmul on Hopper: N_WARPS consumer warps, and after them one thread that feeds them by bulk copies.
#pragma once
#include "wgmma/cluster_sum.cuh"
#include "wgmma/consumer.cuh"

// With 128 sums a thread, consumers borrow the registers of a whole producer warpgroup.
constexpr bool BORROW_REGISTERS = QK_THREADS == (N_WARPS + 4) * WARP;

// The consumers fill it among themselves, so that the producer need not wait.
DEVICE void prepare_table(const qk_packed_weights &weights, const Ring &ring) {
    fill_table<N_WARPS * WARP>(weights, thread_index());
    barrier_arrive(ring.table_filled());
    barrier_wait(ring.table_filled(), 0);
}

DEVICE void consume(Consumer &consumer, const ClusterSum &cluster) {
    const qk_matmul_arguments &arguments = consumer.arguments;
    const int lane = consumer.lane, token = consumer.place.lane_token(lane);
    OutputPair pairs[STRIPS];
    ClusterSum::Share shares[STRIPS];
#pragma unroll
    for (int s = 0; s < STRIPS; s++) {
        const int strip = existing_strip(arguments.weights, consumer.place.strip + consumer.strip_of(s));
        consumer.strips[s].start(arguments.weights, strip, lane, consumer.place.k_tile);
        shares[s] = cluster.share_of(consumer.strip_of(s), lane);
    }
    if constexpr (TABLE_BYTES > 0) prepare_table(arguments.weights, consumer.ring);
    wait_for_earlier_kernels();
    const auto start_pairs = [&] {
#pragma unroll
        for (int s = 0; s < STRIPS; s++)
            pairs[s].start(arguments.output, lane_channel(consumer.place.strip + consumer.strip_of(s), lane));
    };
    // Large tiles have no registers to keep the bias in through the loop, and no need to hide its latency.
    if constexpr (!BORROW_REGISTERS) start_pairs();

    StripTotals totals[STRIPS];
    consumer.multiply(totals);
    if constexpr (BORROW_REGISTERS) start_pairs();

    if (cluster.split == 1) {
#pragma unroll
        for (int s = 0; s < STRIPS; s++) store_strip(arguments.output, pairs[s], token, totals[s]);
        return;
    }
    if constexpr (ClusterSum::IN_RING) cluster_arrive();
    cluster_wait();
#pragma unroll
    for (int s = 0; s < STRIPS; s++) cluster.send(shares[s], totals[s]);
    barrier_wait(cluster.arrived, 0);
#pragma unroll
    for (int s = 0; s < STRIPS; s++) cluster.store_owned(shares[s], arguments.output, pairs[s], token);
}

DEVICE void run_block(const qk_matmul_arguments &arguments, const BlockPlace &place, const void *x_map) {
    const int warp = warp_uniform(thread_index() / WARP) & 31, lane = thread_index() & (WARP - 1);
    const Ring ring(arguments.stages);
    const ClusterSum cluster(ring, arguments.split, place.rank);
    if (warp == N_WARPS) {
        if (lane == 0) tensor_map_prefetch(x_map);
        ring.init_barriers(lane);
        if (lane == 0 && cluster.split > 1) cluster.init_barrier();
        barrier_publish();
    }
    block_sync();
    if (cluster.split > 1 && (warp >= N_WARPS || !ClusterSum::IN_RING)) cluster_arrive();
    if (warp >= N_WARPS) {
        if constexpr (BORROW_REGISTERS) registers_shrink<40>();
        if (warp == N_WARPS && lane == 0) Producer{arguments, place, ring, x_map}.run();
        // So that no thread ends between its arrival and the barrier's completion.
        warp_sync();
        if (cluster.split > 1) cluster_wait();
    } else {
        if constexpr (BORROW_REGISTERS) registers_grow<232>();
        Consumer consumer = {arguments, place, ring, warp, lane};
        consume(consumer, cluster);
    }
}

KERNEL(qk_matmul_arguments, QK_THREADS, QK_RESIDENT_BLOCKS) {
    with_block_place(arguments, [&](const qk_matmul_arguments &own, const BlockPlace &place) {
        run_block(own, place, arguments.x_map);
    });
}
