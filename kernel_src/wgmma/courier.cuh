// After a gate a warp has only 16 bytes of each row of y, and to store a high tile that way idles the tensor cores. So
// after a place's last step the producer grants a stage of the ring, a warpgroup leaves its outputs there, and a spare
// warp, its courier, takes them to y in wider rows.
#pragma once
#include "ptx/bulk_copy.cuh"
#include "sums.cuh"
#include "wgmma/ring.cuh"

DEVICE bool uses_couriers(const qk_matmul_arguments &arguments) { return COURIERS && arguments.by_couriers; }

// A place whose K is split goes through the cluster instead.
DEVICE bool goes_by_couriers(const qk_matmul_arguments &arguments, const BlockPlace &place) {
    return uses_couriers(arguments) && (place.whole || !SPLITS_LAST_WAVE);
}

DEVICE void grant_stage(const Ring &ring, RingPosition &at) {
    barrier_wait(at.empty(), at.parity ^ 1);
    if (is_elected()) barrier_arrive(at.full);
    at.skip_stage(ring);
}

struct alignas(16) Order {
    char *to;
    u16 rows, row_bytes;
    int stage; // -1 after the last place
};

// Holds one order, from a warpgroup to its courier. Each side has its own copy of this.
struct Mailbox {
    static constexpr int BYTES = sizeof(u16), COLUMNS = QK_TILE_N / 2, PITCH = 128;
    static constexpr int CHUNK = 16, ROW_CHUNKS = COLUMNS * BYTES / CHUNK, ROWS = WARP / ROW_CHUNKS, AT_ONCE = 4;
    static_assert(!COURIERS || (OutputPair::BYTES * OutputPair::COLUMNS == BYTES && TOKENS % (AT_ONCE * ROWS) == 0));
    u32 parity = 0;

    // The xor puts the four tokens of one store in different banks.
    static DEVICE int offset(int warpgroup, int row, int byte) {
        return (warpgroup * TOKENS + row) * PITCH + (byte ^ (row & 6) * CHUNK);
    }

    DEVICE void post(const Ring &ring, int warp, const Order &order) {
        barrier_wait(ring.order_taken(warp / 4), parity ^ 1);
        if (warp % 4 == 0 && is_elected()) shared_store(ring.order(warp / 4), order);
        barrier_arrive(ring.order_posted(warp / 4));
        parity ^= 1;
    }

    DEVICE void dismiss(const Ring &ring, int warp) { post(ring, warp, {nullptr, 0, 0, -1}); }

    DEVICE Order take(const Ring &ring, int warpgroup, int lane) {
        barrier_wait(ring.order_posted(warpgroup), parity);
        const Order order = shared_load<Order>(ring.order(warpgroup));
        warp_sync();
        if (lane == 0) barrier_arrive(ring.order_taken(warpgroup));
        parity ^= 1;
        return order;
    }

    static DEVICE Order order_for(const qk_output &output, const BlockPlace &place, int warpgroup, int stage) {
        const int column = place.strip * (QK_STRIP_N / 2) + warpgroup * COLUMNS;
        return {output.y + place.token * output.row_bytes + (i64)column * BYTES,
                (u16)smaller(output.m - place.token, TOKENS), (u16)(clamped(output.n / 2 - column, 0, COLUMNS) * BYTES),
                stage};
    }

    template <int COUNT>
    DEVICE void send(const qk_output &output, const BlockPlace &place, const Ring &ring, const RingPosition &at,
                     int warp, int lane, const OutputPair &pair, const Fragment (&totals)[COUNT]) {
        const int stage = at.stage(ring); // to carry at.x through the main loop makes ptxas serialise its wgmmas
        const SharedAddress own = ring.x(stage) + offset(warp / 4, lane % 4 * 2, (warp % 4 * 8 + lane / 4) * BYTES);
        barrier_wait(at.full, at.parity);
#pragma unroll
        for (int i = 0; i < 2 * COUNT; i++) {
            const Total(&total)[4] = totals[i / 2].at;
            shared_store(own + (i / 2 * 8 + i % 2) * PITCH, pair.rounded(output, total[i % 2], total[2 + i % 2]));
        }
        post(ring, warp, order_for(output, place, warp / 4, stage));
    }

    static DEVICE void deliver_chunks(const Order &order, SharedAddress from, i64 stride, int warpgroup, int lane) {
        const int first = lane / ROW_CHUNKS, byte = lane % ROW_CHUNKS * CHUNK;
        char *to = order.to + first * stride + byte;
        from += offset(warpgroup, first, byte);
#pragma unroll 1
        for (int left = byte + CHUNK <= order.row_bytes ? order.rows - first : 0; left > 0; left -= AT_ONCE * ROWS) {
            Vector<u32, 4> chunks[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) chunks[i] = shared_load<Vector<u32, 4>>(from + i * ROWS * PITCH);
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                global_store_if(i * ROWS < left, to, chunks[i]);
                to += ROWS * stride;
            }
            from += AT_ONCE * ROWS * PITCH;
        }
    }

    // Where N ends within a chunk.
    static DEVICE void deliver_rest(const Order &order, SharedAddress from, i64 stride, int warpgroup, int lane) {
#pragma unroll 1
        for (int byte = order.row_bytes & -CHUNK; byte < order.row_bytes; byte += BYTES) {
#pragma unroll 1
            for (int row = lane; row < order.rows; row += WARP)
                global_store(order.to + row * stride + byte, shared_load<u16>(from + offset(warpgroup, row, byte)));
        }
    }

    DEVICE void serve(const qk_matmul_arguments &arguments, int warpgroup, int lane) {
        const qk_output &output = arguments.output;
        const Ring ring(arguments.pace.stages, 0, 1); // to share the block's makes ptxas spill
        wait_for_earlier_kernels();
#pragma unroll 1
        for (Order order; (order = take(ring, warpgroup, lane)).stage >= 0;) {
            deliver_chunks(order, ring.x(order.stage), output.row_bytes, warpgroup, lane);
            deliver_rest(order, ring.x(order.stage), output.row_bytes, warpgroup, lane);
            proxy_fence();
            warp_sync();
            if (lane < 4) barrier_arrive(ring.empty(order.stage)); // for each of the warpgroup's warps
        }
    }
};
