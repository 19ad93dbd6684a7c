// The matmul on Hopper: consumer warps, and after them a warp for each team, of which one thread feeds it.
#pragma once
#include "wgmma/cluster_sum.cuh"
#include "wgmma/consumer.cuh"

// In the largest tiles, consumers borrow the registers of a whole producer warpgroup.
constexpr bool BORROW_REGISTERS = QK_BORROW_REGISTERS;

// What stays the same from one of a block's places to the next.
struct Block {
    const void *x_map;
    const int warp, lane, teams, consumers, team;
    const Ring ring;
    const ClusterSum cluster;
    RingPosition at = {};
    bool started = false;

    DEVICE explicit Block(const qk_matmul_arguments &arguments)
        : x_map(arguments.x_map), warp(warp_uniform(thread_index() / WARP) & 31), lane(thread_index() & (WARP - 1)),
          teams(QK_TEAMS ? (int)arguments.teams.value : 1), consumers(teams * N_WARPS),
          team(!QK_TEAMS          ? 0
               : warp < consumers ? warp / N_WARPS
                                  : warp - consumers),
          ring(arguments.stages, team, teams), cluster(ring, teams, arguments.order.split) {}

    DEVICE bool is_producer() const { return warp == consumers + team; }

    DEVICE void init_barriers() const {
        if (is_producer()) {
            if (lane == 0) tensor_map_prefetch(x_map);
            ring.init_barriers(lane);
            if (lane == 0 && team == 0) ring.init_common_barriers(teams);
            if (lane == 0 && team == 0 && cluster.split > 1) cluster.init_barrier();
            barrier_publish();
        }
        block_sync();
        cluster.start();
    }

    template <class Work> DEVICE void for_each_place(const qk_matmul_arguments &arguments, Work work) {
#pragma unroll 1
        for (u32 block = block_index();; block += block_count()) {
            with_block_place(arguments, block, [&](const qk_matmul_arguments &own, const BlockPlace &place) {
                work(own, QK_TEAMS ? place.part(team, arguments.teams) : place);
                started = true;
            });
            if (!QK_PERSISTENT || block + block_count() >= arguments.order.places) break;
        }
    }

    DEVICE void produce(const qk_matmul_arguments &arguments, const BlockPlace &place) {
        // The consumers need these for their first step, and are still some steps short of this place.
        if (QK_PERSISTENT && BOOSTED && started && lane < BLOCK_STRIPS)
            prefetch_row_factors(arguments.weights, existing_strip(arguments.weights, place.strip + lane));
        if (is_elected()) {
            const Producer producer(arguments, place, ring, x_map);
            producer.load_from(started ? 0 : producer.start(at), at);
        }
        warp_sync();
    }

    // The first team fills it, so that no producer need wait.
    DEVICE void prepare_table(const qk_packed_weights &weights) const {
        if (team == 0) {
            fill_table<N_WARPS * WARP>(weights, thread_index());
            barrier_arrive(ring.table_filled());
        }
        barrier_wait(ring.table_filled(), 0);
    }

    // Leaves the block's totals with its first team.
    DEVICE void add_teams(StripTotals (&totals)[STRIPS]) const {
        constexpr int COUNT = STRIPS * FRAGMENTS, TEAM_BYTES = N_WARPS * COUNT * FRAGMENT_BYTES;
        const SharedAddress parts = ring.end() + warp % N_WARPS * COUNT * FRAGMENT_BYTES + lane * 16;
        if (team > 0) {
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                shared_store(parts + (team - 1) * TEAM_BYTES + i * FRAGMENT_BYTES,
                             totals[i / FRAGMENTS][i % FRAGMENTS]);
            return barrier_arrive(ring.teams_done());
        }
        barrier_wait(ring.teams_done(), 0);
#pragma unroll 1
        for (int other = 0; other < teams - 1; other++) {
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                add_part(totals[i / FRAGMENTS][i % FRAGMENTS], parts + other * TEAM_BYTES + i * FRAGMENT_BYTES);
        }
    }

    // At the lowest height that holds the rows. If heights met again before the stores, ptxas would serialise or spill.
    template <int HEIGHT> DEVICE void multiply_and_store(Consumer &consumer, const OutputPair (&pairs)[STRIPS]) const {
        const qk_output &output = consumer.arguments.output;
        if constexpr (HEIGHT < TOKENS) {
            if (output.m - consumer.place.token > HEIGHT || cluster.split > 1)
                return multiply_and_store<smaller(2 * HEIGHT, TOKENS)>(consumer, pairs);
        }
        const int token = consumer.place.lane_token(lane);
        Fragment totals[STRIPS][HEIGHT / 8];
        consumer.multiply(totals);
        if constexpr (HEIGHT == TOKENS) {
            if (teams > 1) add_teams(totals);
            if (team > 0) return cluster.join();
            if (cluster.split > 1) return cluster.store(output, pairs, token, warp, lane, totals);
        }
#pragma unroll
        for (int s = 0; s < STRIPS; s++) store_strip(output, pairs[s], token, totals[s]);
    }

    DEVICE void consume(const qk_matmul_arguments &arguments, const BlockPlace &place) {
        Consumer consumer = {arguments, place, ring, at, QK_TEAMS ? warp % N_WARPS : warp, lane};
#pragma unroll
        for (int s = 0; s < STRIPS; s++) {
            const int strip = existing_strip(arguments.weights, place.strip + strip_of(consumer.warp, s));
            consumer.strips[s].start(arguments.weights, strip, lane, place.k_tile);
        }
        if (TABLE_BYTES > 0 && !started) prepare_table(arguments.weights);
        if (!started) wait_for_earlier_kernels();
        OutputPair pairs[STRIPS];
#pragma unroll
        for (int s = 0; s < STRIPS; s++)
            pairs[s].start(arguments.output, lane_channel(place.strip + strip_of(consumer.warp, s), lane));
        multiply_and_store<QK_LOWEST_HEIGHT>(consumer, pairs);
    }
};

KERNEL(qk_matmul_arguments, QK_THREADS, QK_RESIDENT_BLOCKS) {
    Block block(arguments);
    block.init_barriers();
    if (block.warp >= block.consumers) {
        if constexpr (BORROW_REGISTERS) registers_shrink<40>();
        if (block.is_producer())
            block.for_each_place(
                arguments, [&](const qk_matmul_arguments &own, const BlockPlace &place) { block.produce(own, place); });
        block.cluster.join();
    } else {
        if constexpr (BORROW_REGISTERS) registers_grow<232>();
        block.for_each_place(
            arguments, [&](const qk_matmul_arguments &own, const BlockPlace &place) { block.consume(own, place); });
        if (EXPERTS && !block.started) block.cluster.join();
    }
}
