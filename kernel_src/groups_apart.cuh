// Scales and zeros that would make the tiles too large: those that many tiles or channels share, beside narrow codes.
// They are stored once, after the tiles, and read from global memory.
#pragma once
#include "groups.cuh"

// The groups of `group_channels` of the checkpoint's rows: streams of scales, zeros and supers, each of whole words.
struct ApartRow {
    static constexpr int ZERO_WIDTH = ZEROS == Zeros::integers ? BITS : ZERO_BITS;
    static constexpr int SUPERS = FLOAT_ZEROS ? 2 : 1; // for each 256 of K, under SUB_SCALES
    const qk_packed_weights &weights;
    int index;

    // The last tile's groups are all there.
    DEVICE u32 stream_words(int bits) const {
        return (u32)(((u64)(((u32)weights.groups + GROUPS - 1) / GROUPS * GROUPS) * bits + 31) / 32);
    }
    DEVICE u32 zeros_at() const { return stream_words(SCALE_BITS); }
    DEVICE u32 supers_at() const { return zeros_at() + stream_words(ZERO_WIDTH); }
    DEVICE u32 words() const {
        return supers_at() + (SUB_SCALES ? (((u32)weights.k_tiles + 1) / 2 * SUPERS + 1) / 2 : 0);
    }

    template <int WIDTH> DEVICE u32 field(u32 stream_at, u32 i) const {
        const char *row = weights.rows + (u64)(u32)index * (words() * 4);
        if constexpr (WIDTH == 0) return 0;
        else if constexpr (WIDTH % 8 == 0) return global_load<Holder<WIDTH>>(row + (stream_at * 4 + i * (WIDTH / 8)));
        else if constexpr (8 % WIDTH) return read_bits<u32>(row + (u64)stream_at * 4, (i64)i * WIDTH, WIDTH);
        else return global_load<u8>(row + (stream_at * 4 + i * WIDTH / 8)) >> i * WIDTH % 8 & low_bits(WIDTH);
    }
    DEVICE u32 scale(int group) const { return field<SCALE_BITS>(0, group); }
    DEVICE u32 zero(int group) const { return field<ZERO_WIDTH>(zeros_at(), group); }
    DEVICE u32 super(int k_tile, int which) const { return field<16>(supers_at(), k_tile / 2 * SUPERS + which); }
};

// Channels of padding take the last one's.
DEVICE int apart_row_index(const qk_packed_weights &weights, int channel) {
    return (int)((u32)Origin{weights}.row(smaller(channel, weights.n - 1)) / (u32)weights.group_channels);
}

// Reads them for a lane's two channels, as it moves along K.
struct ApartReader {
    int rows[2];
    // Where a tile has one group: the one in use, and where it ends. Rows lie far apart, which makes loads slow, so
    // the four lanes that have the same channels fetch four groups at once, one each, from a multiple of four.
    int held, end_tile;
    Groups<1> fetched;

    template <int COUNT>
    DEVICE void read_from(const qk_packed_weights &weights, Groups<COUNT> &into, int k_tile, int first) const {
        const auto row = [&](int i) { return ApartRow{weights, rows[i % 2]}; };
        into.scales.fill([&](int i) { return row(i).scale(first + i / 2); });
        into.zeros.fill([&](int i) { return row(i).zero(first + i / 2); });
        into.supers.fill([&](int i) { return row(i).super(k_tile, i / 2); });
    }

    static DEVICE int group_tiles(const qk_packed_weights &weights) {
        return (int)((u32)weights.group_size / QK_TILE_K);
    }

    DEVICE void fetch_four(const qk_packed_weights &weights) {
        const int own = smaller((held & ~3) + (thread_index() & 3), weights.groups - 1);
        pin(rows[0]); // or their addresses would hold registers between the fetches
        pin(rows[1]);
        read_from(weights, fetched, own * group_tiles(weights), own);
    }

    template <int COUNT> DEVICE void share_held(Groups<COUNT> &into) const {
        into.scales.copy_from_quad(fetched.scales, held & 3);
        into.zeros.copy_from_quad(fetched.zeros, held & 3);
        into.supers.copy_from_quad(fetched.supers, held & 3);
    }

    DEVICE void start_groups(const qk_packed_weights &weights, int channel, int k_tile, Groups<GROUPS> &into) {
        rows[0] = apart_row_index(weights, channel);
        rows[1] = apart_row_index(weights, channel + 1);
        if constexpr (GROUPS > 1) return;
        held = first_group(weights, smaller(k_tile, weights.k_tiles - 1));
        end_tile = (held + 1) * group_tiles(weights);
        fetch_four(weights);
        share_held(into);
    }

    // `group` counts within the tile.
    template <int COUNT>
    DEVICE void fetch_groups(const qk_packed_weights &weights, Groups<COUNT> &into, SharedAddress, int, int k_tile,
                             int group) {
        if constexpr (GROUPS > 1) return read_from(weights, into, k_tile, k_tile * GROUPS + group);
        if (k_tile < end_tile) return;
        const int last_fetched = held | 3;
        // Only the mma loop's teams skip tiles, and a division would cost more than their few trips.
#pragma unroll 1
        do {
            held++;
            end_tile += group_tiles(weights);
        } while (k_tile >= end_tile);
        if (held > last_fetched) fetch_four(weights);
        share_held(into);
    }
};
