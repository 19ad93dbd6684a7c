// The mma loop's shared memory, which every warp helps to fill by cp.async.
//
// A block is K_WARPS teams of N_WARPS warps. Team t takes tiles t, t + K_WARPS and so on of the block's K, and has
// its own slot in each stage: a tile of x that the team shares, and each warp's strips.
#pragma once
#include "decode/table.cuh"
#include "ptx/async_copy.cuh"
#include "tiling.cuh"

constexpr int K_WARPS = QK_K_WARPS, STAGES = QK_STAGES;
constexpr int CHUNK_BYTES = 16, ROW_CHUNKS = X_ROW_BYTES / CHUNK_BYTES;

// Where a 16-byte chunk lies in a tile of x. The xor puts the eight rows of a matrix load in different banks.
DEVICE int x_chunk_offset(int row, int chunk) { return row * X_ROW_BYTES + (chunk ^ row % 8) * CHUNK_BYTES; }

struct Ring {
    static constexpr int WARP_BYTES = STRIPS * STRIP_BYTES;
    static constexpr int X_STAGE_BYTES = K_WARPS * X_TILE_BYTES, W_STAGE_BYTES = K_WARPS * N_WARPS * WARP_BYTES;
    SharedAddress team_x, warp_weights;

    DEVICE explicit Ring(int warp)
        : team_x(shared_base() + TABLE_BYTES + warp / N_WARPS * X_TILE_BYTES),
          warp_weights(shared_base() + TABLE_BYTES + STAGES * X_STAGE_BYTES + warp * WARP_BYTES) {}

    DEVICE SharedAddress x(int stage) const { return team_x + stage * X_STAGE_BYTES; }
    DEVICE SharedAddress weights(int stage) const { return warp_weights + stage * W_STAGE_BYTES; }

    static DEVICE void team_sync() {
        if constexpr (N_WARPS == 1) warp_sync();
        else block_sync();
    }
};

// One thread's share of the copies.
struct Loader {
    static constexpr int ROWS_AT_ONCE = N_WARPS * WARP / ROW_CHUNKS;
    static_assert(QK_TILE_STRIPS % STRIPS == 0, "a warp's strips are adjacent in memory");
    const char *weights, *x;
    i64 x_row_bytes;
    int lane, row, chunk;
    int rows_left, k_left; // from this thread's first chunk to the edges of x

    DEVICE Loader(const qk_matmul_arguments &arguments, const BlockPlace &place, int warp, int own_lane)
        : x_row_bytes(arguments.x_row_bytes), lane(own_lane), row((warp % N_WARPS * WARP + lane) / ROW_CHUNKS),
          chunk(lane % ROW_CHUNKS) {
        const int k_tile = place.k_tile + warp / N_WARPS, k = k_tile * QK_TILE_K + chunk * CHUNK_BYTES / X_BYTES;
        const int strip = existing_strip(arguments.weights, place.strip + warp % N_WARPS * STRIPS);
        weights = arguments.weights.tiles + strip_offset(strip, k_tile, arguments.weights.k_tiles) + lane * CHUNK_BYTES;
        x = arguments.x + (place.token + row) * x_row_bytes + (i64)k * X_BYTES;
        rows_left = arguments.output.m - place.token - row;
        k_left = arguments.weights.k - k;
    }

    DEVICE void load_weights(const Ring &ring, int step, int stage) const {
        const char *from = weights + (i64)step * (K_WARPS * TILE_BYTES);
        const SharedAddress to = ring.weights(stage) + lane * CHUNK_BYTES;
#pragma unroll
        for (int at = 0; at < Ring::WARP_BYTES; at += WARP * CHUNK_BYTES)
            if (at + WARP * CHUNK_BYTES <= Ring::WARP_BYTES || at + lane * CHUNK_BYTES < Ring::WARP_BYTES)
                async_copy(to + at, from + at);
    }

    // K is a multiple of 8, so bytes can end half-way through a chunk. memcheck takes a copy of that half for one of
    // the whole chunk, which may pass the end of x.
    DEVICE void load_half_chunks(const Ring &ring, const char *from, int stage) const {
#pragma unroll 1
        for (int r = 0; r < smaller(rows_left, TOKENS - row); r += ROWS_AT_ONCE) {
            const auto half = global_load<Vector<u32, 2>>(from + r * x_row_bytes);
            shared_store(ring.x(stage) + x_chunk_offset(row + r, chunk), Vector<u32, 4>{{half.at[0], half.at[1]}});
        }
    }

    // Rows past M are left as they are: they reach only sums that are never stored.
    DEVICE void load_x(const Ring &ring, int step, int stage) const {
        const int k = step * K_WARPS * QK_TILE_K;
        const char *from = x + (i64)k * X_BYTES;
        if (X_BYTES == 1 && k_left - k == CHUNK_BYTES / 2) return load_half_chunks(ring, from, stage);
#pragma unroll
        for (int r = 0; r < TOKENS; r += ROWS_AT_ONCE, from += ROWS_AT_ONCE * x_row_bytes)
            if (r < rows_left)
                async_copy_or_zeros(ring.x(stage) + x_chunk_offset(row + r % 8, chunk) + r / 8 * 8 * X_ROW_BYTES, from,
                                    k >= k_left);
    }
};
