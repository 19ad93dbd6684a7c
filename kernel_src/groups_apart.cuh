// Scales and zeros that would make the tiles too large: those that many tiles or channels share, beside narrow codes.
// They are stored once, after the tiles, and read from global memory.
#pragma once
#include "groups.cuh"

// The groups of `group_channels` of the checkpoint's rows: streams of scales, zeros and supers, each of whole words.
struct ApartRow {
    static constexpr int ZERO_WIDTH = ZEROS == Zeros::integers ? BITS : ZERO_BITS;
    static constexpr int SUPERS = Supers::FIELDS / 2; // for each 256 of K
    const qk_packed_weights &weights;
    int index;

    // The last tile's groups are all there.
    DEVICE u32 stream_words(int bits) const {
        return (u32)(((u64)(((u32)weights.groups + GROUPS - 1) / GROUPS * GROUPS) * bits + 31) / 32);
    }
    DEVICE u32 zeros_at() const { return stream_words(SCALE_BITS); }
    DEVICE u32 supers_at() const { return zeros_at() + stream_words(ZERO_WIDTH); }
    DEVICE u32 words() const { return supers_at() + (((u32)weights.k_tiles + 1) / 2 * SUPERS + 1) / 2; }

    DEVICE u32 field(u32 stream_at, u32 i, int bits) const {
        return read_bits<u32>(weights.rows + ((i64)index * words() + stream_at) * 4, (i64)i * bits, bits);
    }
    DEVICE u32 scale(int group) const { return field(0, group, SCALE_BITS); }
    DEVICE u32 zero(int group) const { return field(zeros_at(), group, ZERO_WIDTH); }
    DEVICE u32 super(int k_tile, int which) const { return field(supers_at(), k_tile / 2 * SUPERS + which, 16); }
};

// Channels of padding take the last one's.
DEVICE int apart_row_index(const qk_packed_weights &weights, int channel) {
    return (int)((u32)Origin{weights}.row(smaller(channel, weights.n - 1)) / (u32)weights.group_channels);
}

// Reads them for a lane's two channels, as it moves along K.
struct ApartReader {
    int rows[2];
    int end_tile; // of the group last read, where a tile has only one

    DEVICE void start_groups(const qk_packed_weights &weights, int channel, int k_tile, Groups<GROUPS> &into) {
        rows[0] = apart_row_index(weights, channel);
        rows[1] = apart_row_index(weights, channel + 1);
        end_tile = 0;
        if constexpr (GROUPS == 1) fetch_groups(weights, into, 0, channel, smaller(k_tile, weights.k_tiles - 1), 0);
    }

    // `group` counts within the tile.
    template <int COUNT>
    DEVICE void fetch_groups(const qk_packed_weights &weights, Groups<COUNT> &into, SharedAddress, int, int k_tile,
                             int group) {
        if (GROUPS == 1 && k_tile < end_tile) return;
        const int first = first_group(weights, k_tile) + group;
        const auto row = [&](int i) { return ApartRow{weights, rows[i % 2]}; };
        end_tile = (first + 1) * (int)((u32)weights.group_size / QK_TILE_K);
        into.scales.fill([&](int i) { return row(i).scale(first + i / 2); });
        into.zeros.fill([&](int i) { return row(i).zero(first + i / 2); });
        into.supers.fill([&](int i) { return row(i).super(k_tile, i / 2); });
    }
};
