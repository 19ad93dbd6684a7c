// The matmul on Hopper: N_WARPS consumer warps, and after them one thread that feeds them by bulk copies.
#pragma once
#include "wgmma/cluster_sum.cuh"
#include "wgmma/consumer.cuh"

// In the largest tiles, consumers borrow the registers of a whole producer warpgroup.
constexpr bool BORROW_REGISTERS = QK_THREADS == (N_WARPS + 4) * WARP;

// The consumers fill it among themselves, so that the producer need not wait.
DEVICE void prepare_table(const qk_packed_weights &weights, const Ring &ring) {
    fill_table<N_WARPS * WARP>(weights, thread_index());
    barrier_arrive(ring.table_filled());
    barrier_wait(ring.table_filled(), 0);
}

// What stays the same from one of a block's places to the next.
struct Block {
    const void *x_map;
    const Ring ring;
    const ClusterSum cluster;
    const int warp, lane;
    RingPosition at = {};
    bool started = false;

    DEVICE explicit Block(const qk_matmul_arguments &arguments)
        : x_map(arguments.x_map), ring(arguments.stages),
          cluster(ring, arguments.order.split,
                  (int)(block_index() - quotient(block_index(), arguments.order.split) * arguments.order.split.value)),
          warp(warp_uniform(thread_index() / WARP) & 31), lane(thread_index() & (WARP - 1)) {}

    DEVICE void init_barriers() const {
        if (warp == N_WARPS) {
            if (lane == 0) tensor_map_prefetch(x_map);
            ring.init_barriers(lane);
            if (lane == 0 && cluster.split > 1) cluster.init_barrier();
            barrier_publish();
        }
        block_sync();
        if (cluster.split > 1 && (warp >= N_WARPS || !ClusterSum::IN_RING)) cluster_arrive();
    }

    template <class Work> DEVICE void for_each_place(const qk_matmul_arguments &arguments, Work work) {
#pragma unroll 1
        for (u32 block = block_index();; block += block_count()) {
            with_block_place(arguments, block, [&](const qk_matmul_arguments &own, const BlockPlace &place) {
                work(own, place);
                started = true;
            });
            if (!QK_PERSISTENT || block + block_count() >= arguments.order.places) break;
        }
    }

    DEVICE void produce(const qk_matmul_arguments &arguments, const BlockPlace &place) {
        if (is_elected()) {
            const Producer producer(arguments, place, ring, x_map);
            producer.load_from(started ? 0 : producer.start(at), at);
        }
        warp_sync();
    }

    DEVICE void store_cluster_sums(const Consumer &consumer, const OutputPair (&pairs)[STRIPS],
                                   const StripTotals (&totals)[STRIPS]) const {
        ClusterSum::Share shares[STRIPS];
        if constexpr (ClusterSum::IN_RING) cluster_arrive();
#pragma unroll
        for (int s = 0; s < STRIPS; s++) shares[s] = cluster.share_of(consumer.strip_of(s), lane);
        cluster_wait();
#pragma unroll
        for (int s = 0; s < STRIPS; s++) cluster.send(shares[s], totals[s]);
        barrier_wait(cluster.arrived, 0);
#pragma unroll
        for (int s = 0; s < STRIPS; s++)
            cluster.store_owned(shares[s], consumer.arguments.output, pairs[s], consumer.place.lane_token(lane));
    }

    DEVICE void consume(const qk_matmul_arguments &arguments, const BlockPlace &place) {
        Consumer consumer = {arguments, place, ring, at, warp, lane};
#pragma unroll
        for (int s = 0; s < STRIPS; s++) {
            const int strip = existing_strip(arguments.weights, place.strip + consumer.strip_of(s));
            consumer.strips[s].start(arguments.weights, strip, lane, place.k_tile);
        }
        if (TABLE_BYTES > 0 && !started) prepare_table(arguments.weights, ring);
        if (!started) wait_for_earlier_kernels();
        OutputPair pairs[STRIPS];
        const auto start_pairs = [&] {
#pragma unroll
            for (int s = 0; s < STRIPS; s++)
                pairs[s].start(arguments.output, lane_channel(place.strip + consumer.strip_of(s), lane));
        };
        // Large tiles have no registers to keep the bias in through the loop, and no need to hide its latency.
        if constexpr (!BORROW_REGISTERS) start_pairs();
        StripTotals totals[STRIPS];
        consumer.multiply(totals);
        if constexpr (BORROW_REGISTERS) start_pairs();
        if (cluster.split > 1) return store_cluster_sums(consumer, pairs, totals);
#pragma unroll
        for (int s = 0; s < STRIPS; s++) store_strip(arguments.output, pairs[s], place.lane_token(lane), totals[s]);
    }
};

// No thread ends between its arrival at the cluster's barrier and that barrier's completion.
KERNEL(qk_matmul_arguments, QK_THREADS, QK_RESIDENT_BLOCKS) {
    Block block(arguments);
    block.init_barriers();
    if (block.warp >= N_WARPS) {
        if constexpr (BORROW_REGISTERS) registers_shrink<40>();
        if (block.warp == N_WARPS)
            block.for_each_place(
                arguments, [&](const qk_matmul_arguments &own, const BlockPlace &place) { block.produce(own, place); });
        if (block.cluster.split > 1) cluster_wait();
    } else {
        if constexpr (BORROW_REGISTERS) registers_grow<232>();
        block.for_each_place(
            arguments, [&](const qk_matmul_arguments &own, const BlockPlace &place) { block.consume(own, place); });
        if (EXPERTS && !block.started && block.cluster.split > 1 && !ClusterSum::IN_RING) cluster_wait();
    }
}
