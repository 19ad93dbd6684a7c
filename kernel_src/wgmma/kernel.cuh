// The matmul on Hopper: consumer warps, and after them a warp for each team, which feeds it.
#pragma once
#include "wgmma/cluster_sum.cuh"
#include "wgmma/consumer.cuh"
#include "wgmma/courier.cuh"
#include "wgmma/notices.cuh"
#include "wgmma/prefetcher.cuh"
#include "wgmma/team_sum.cuh"

// In the largest tiles, consumers borrow the registers of a whole producer warpgroup.
constexpr bool BORROW_REGISTERS = QK_BORROW_REGISTERS;
// A producer works out its first addresses while the consumers set up the barriers, unless it has other waits first.
constexpr bool PRODUCER_SYNCS_LATE = !EXPERTS && !BORROW_REGISTERS;
static_assert(!PRODUCER_SYNCS_LATE || !QK_PERSISTENT, "it would do so in every place");

// The next kernel waits while the last sums are stored. The lowest tiles have registers to hold their place in y ready.
constexpr bool AIMS_EARLY = KEEPS_PLACE && TOKENS * STRIPS <= 32;

// What stays the same from one of a block's places to the next.
struct Block {
    const void *x_map;
    const int warp, lane, teams, consumers, team;
    const Ring ring;
    const ClusterSum cluster;
    RingPosition at{ring};
    Prefetcher prefetcher;
    Mailbox mailbox;
    bool started = false;

    DEVICE explicit Block(const qk_matmul_arguments &arguments)
        : x_map(arguments.x_map), warp(warp_uniform((int)((u32)thread_index() / WARP)) & 31),
          lane(thread_index() & (WARP - 1)), teams(QK_TEAMS ? (int)arguments.teams.value : 1),
          consumers(teams * N_WARPS), team(!QK_TEAMS          ? 0
                                           : warp < consumers ? warp / N_WARPS
                                                              : warp - consumers),
          ring(arguments.pace.stages, team, teams), cluster(ring, teams, arguments.order.split) {}

    DEVICE bool is_producer() const { return warp == consumers + team; }

    DEVICE void init_barriers(const qk_grid_order &order) const {
        if (warp >= consumers || !is_elected()) return;
        ring.init_barriers(warp % N_WARPS);
        if (PREFETCHES && warp % N_WARPS == Prefetcher::CONSUMER) barrier_init(ring.probe_arrived(), 1);
        if (PREFETCHES && warp % N_WARPS == 0) barrier_init(ring.wait_ended(), 1);
        if (COURIERS && warp % 4 == 0) ring.init_mailbox(warp / 4);
        if (warp == N_WARPS - 2 && cluster.split > 1) cluster.init_barrier(order);
        if (warp == N_WARPS - 1) ring.init_common_barriers(teams);
        barrier_publish();
    }

    DEVICE void wait_for_barriers() const {
        block_sync_from_anywhere();
        if (warp == 0 && is_elected()) tensor_map_prefetch(x_map);
        cluster.start();
    }

    template <class Work> DEVICE void for_each_place(const qk_matmul_arguments &arguments, Work work) {
#pragma unroll 1
        for (u32 block = block_index() + (ABREAST ? team * block_count() : 0);; block += block_count()) {
            if (ABREAST && block >= arguments.order.places) break;
            with_block_place(arguments, block, [&](const qk_matmul_arguments &own, const BlockPlace &place) {
                work(own, QK_TEAMS && !ABREAST ? place.part(team, arguments.teams) : place);
                started = true;
            });
            if (!QK_PERSISTENT || block + block_count() >= arguments.order.places) break;
        }
    }

    template <class Work> DEVICE void for_each_notice(const qk_matmul_arguments &arguments, Work work) {
        BlockPlace place(arguments, block_index());
#pragma unroll 1
        for (;; started = true) {
            warp_sync(); // or ptxas takes the whole loop for divergent
            const Notice notice = Notice::receive(ring, at);
            if (notice.rows.first == notice.rows.end) break;
            place.strip = notice.strip;
            with_rows(arguments, place, notice.rows, work);
        }
    }

    DEVICE void produce(const qk_matmul_arguments &arguments, const BlockPlace &place) {
        // The consumers need these for their first step, and are still some steps short of this place.
        if (QK_PERSISTENT && BOOSTED && (started || NOTICES) && lane < BLOCK_STRIPS)
            prefetch_row_factors(arguments.weights, existing_strip(arguments.weights, place.strip + lane));
        if constexpr (NOTICES) Notice{{place.expert, place.token, arguments.output.m}, place.strip}.post(ring, at);
        Producer producer = {arguments, place, ring, x_map};
        if constexpr (PRODUCER_SYNCS_LATE) wait_for_barriers();
        producer.load_from(started ? 0 : producer.start(at), at);
        if (goes_by_couriers(arguments, place)) grant_stage(ring, at);
    }

    // The first team fills it, so that no producer need wait.
    DEVICE void prepare_table(const qk_packed_weights &weights) const {
        if (team == 0) {
            fill_table<N_WARPS * WARP>(weights, thread_index());
            barrier_arrive(ring.table_filled());
        }
        barrier_wait(ring.table_filled(), 0);
    }

    // What a consumer does once, before it may read x.
    DEVICE void prepare_and_wait(const qk_matmul_arguments &arguments, const BlockPlace &place) {
        if constexpr (TABLE_BYTES > 0) prepare_table(arguments.weights);
        cluster.meet();
        if (PREFETCHES && warp % N_WARPS == Prefetcher::CONSUMER && starts_early(arguments))
            prefetcher.run(arguments, place, ring);
        wait_for_earlier_kernels();
    }

    DEVICE void aim(const Consumer &consumer, OutputPair (&pairs)[STRIPS], int token) const {
#pragma unroll
        for (OutputPair &pair : pairs) {
            pair.aim(consumer.arguments.output, token + cluster.skipped_tokens(consumer.place));
            if constexpr (AIMS_EARLY) pin(pair.plain);
        }
    }

    // At the lowest height that holds the rows. If heights met again before the stores, ptxas would serialise or spill.
    template <int HEIGHT> DEVICE void multiply_and_store(Consumer &consumer, OutputPair (&pairs)[STRIPS]) {
        const qk_output &output = consumer.arguments.output;
        if constexpr (HEIGHT < TOKENS) {
            if (output.m - consumer.place.token > HEIGHT || cluster.adds(consumer.place))
                return multiply_and_store<smaller(2 * HEIGHT, TOKENS)>(consumer, pairs);
        }
        int token = consumer.place.lane_token(lane);
        if constexpr (KEEPS_PLACE) pin(token);
        if constexpr (AIMS_EARLY) aim(consumer, pairs, token);
        Fragment totals[STRIPS][HEIGHT / 8];
        consumer.multiply(totals);
        if constexpr (!AIMS_EARLY) aim(consumer, pairs, token);
        const int own_lane = AIMS_EARLY ? consumer.strips[0].lane : lane; // which is still in a register
        if constexpr (ABREAST) {
            if (cluster.adds(consumer.place)) return cluster.store(output, pairs, consumer.warp, own_lane, totals);
        } else if constexpr (HEIGHT == TOKENS) {
            if (teams > 1) add_teams(ring, team, teams, consumer.warp, own_lane, totals);
            if (team > 0) return cluster.join();
            if (cluster.adds(consumer.place)) return cluster.store(output, pairs, warp, own_lane, totals);
        }
        store(consumer, pairs, totals);
    }

    template <int COUNT>
    DEVICE void store(const Consumer &consumer, const OutputPair (&pairs)[STRIPS], Fragment (&totals)[STRIPS][COUNT]) {
        const qk_output &output = consumer.arguments.output;
        if constexpr (COURIERS) {
            if (consumer.arguments.by_couriers)
                mailbox.send(output, consumer.place, ring, at, warp, lane, pairs[0], totals[0]);
            else store_any_strip(output, pairs[0], totals[0]);
        } else {
#pragma unroll
            for (int s = 0; s < STRIPS; s++) store_strip(output, pairs[s], totals[s]);
        }
    }

    DEVICE void consume(const qk_matmul_arguments &arguments, const BlockPlace &place) {
        Consumer consumer = {arguments, place, ring, at, QK_TEAMS ? warp % N_WARPS : warp, lane};
        const int opaque_lane = from_lane(lane, lane); // or every step would work out its addresses from the start
#pragma unroll
        for (int s = 0; s < STRIPS; s++) {
            const int strip = existing_strip(arguments.weights, place.strip + strip_of(consumer.warp, s));
            consumer.strips[s].start(arguments.weights, strip, opaque_lane, place.k_tile);
        }
        if (!started) prepare_and_wait(arguments, place);
        // The cluster waits for its couriers too, before its sums overwrite the ring.
        if (uses_couriers(arguments) && !goes_by_couriers(arguments, place)) mailbox.dismiss(ring, warp);
        if (last_wave_halves(arguments.order) && !place.whole && warp >= N_WARPS / 2) {
            consumer.pass_over_tiles();
            return cluster.join();
        }
        OutputPair pairs[STRIPS];
#pragma unroll
        for (int s = 0; s < STRIPS; s++)
            pairs[s].start(arguments.output, lane_channel(place.strip + strip_of(consumer.warp, s), lane));
        multiply_and_store<QK_LOWEST_HEIGHT>(consumer, pairs);
        if (goes_by_couriers(arguments, place)) at.skip_stage(ring);
    }

    // Its whole block may have none, and must wait all the same.
    DEVICE void wait_without_place() const {
        wait_for_barriers();
        wait_for_earlier_kernels();
    }

    // For each warp after the consumers.
    DEVICE void run_producer(const qk_matmul_arguments &arguments) {
        if constexpr (BORROW_REGISTERS) registers_shrink<40>();
        if (is_producer()) {
            for_each_place(arguments,
                           [&](const qk_matmul_arguments &own, const BlockPlace &place) { produce(own, place); });
            if constexpr (NOTICES) Notice::post_end(ring, at);
            if (ABREAST && !started) wait_without_place();
        } else if (uses_couriers(arguments) && warp > N_WARPS + 1) {
            if constexpr (COURIERS) Mailbox{}.serve(arguments, warp - N_WARPS - 2, lane);
        }
        cluster.stand_by();
    }

    DEVICE void run_consumer(const qk_matmul_arguments &arguments) {
        if constexpr (BORROW_REGISTERS) registers_grow<232>();
        const auto work = [&](const qk_matmul_arguments &own, const BlockPlace &place) { consume(own, place); };
        if constexpr (NOTICES) for_each_notice(arguments, work);
        else for_each_place(arguments, work);
        const qk_grid_order &order = arguments.order;
        // The places that follow whole waves go to the first blocks, one each.
        const bool ends_whole = SPLITS_LAST_WAVE && block_index() >= order.places - order.whole_places;
        if (uses_couriers(arguments) && (EXPERTS || ends_whole)) mailbox.dismiss(ring, warp);
        if (EXPERTS || ABREAST ? !started : ends_whole) cluster.stand_by();
        prefetcher.finish(ring);
    }
};

KERNEL(qk_matmul_arguments, QK_THREADS, QK_RESIDENT_BLOCKS) {
    if constexpr (LOW_TILES && !EXPERTS) prefetch_heads(arguments);
    Block block(arguments);
    block.init_barriers(arguments.order);
    warp_sync();
    if (!PRODUCER_SYNCS_LATE || !block.is_producer()) block.wait_for_barriers();
    if (block.warp >= block.consumers) block.run_producer(arguments);
    else block.run_consumer(arguments);
}
