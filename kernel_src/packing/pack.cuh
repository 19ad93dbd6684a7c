// Writes the packed layout, a thread for each word.
#pragma once
#include "groups_apart.cuh"
#include "packing/checkpoint.cuh"

struct Packer {
    const qk_pack_arguments &arguments;
    const qk_packed_weights &weights;
    const Checkpoint checkpoint;
    const Origin origin;

    DEVICE u32 code_word(int strip, int k_tile, int index) const {
        const int first = index / (4 * WARP) * 4, lane = index % (4 * WARP) / run_words(first);
        const int word = first + index % run_words(first);
        u32 bits = 0;
#pragma unroll 1
        for (int slice = 0; slice < SLICES; slice++) {
            const u32 part = assemble_bits(word * SLICE_BITS, SLICE_BITS, BITS, 64 / SLICES, [&](int field) {
                const int i = SLICES > 1 ? field : field / ELEMENTS, e = SLICES > 1 ? slice : field % ELEMENTS;
                const int row = origin.row(lane_channel(strip, lane) + i % 2);
                return checkpoint.code(row, origin.k(k_tile * QK_TILE_K + operand_k(lane, i, e))) ^ CODE_FLIP;
            });
            bits |= (SHUFFLED ? shuffle_slice(part) : part) << slice * SLICE_BITS;
        }
        return bits;
    }

    // Two bytes of an array of Stream, whose fields field(row, i) gives.
    template <class Stream, class Field> DEVICE u32 stream_half(int strip, int at, Field field) const {
        constexpr int BYTES = Stream::BYTES > 0 ? Stream::BYTES : 1;
        return assemble_bits(at % BYTES * 8, 16, Stream::FIELD_BITS, Stream::FIELDS, [&](int i) {
            return field(origin.row(strip * QK_STRIP_N + at / BYTES * 2 + i % 2), i / 2);
        });
    }

    DEVICE u32 stored_zero(int row, int group) const {
        return checkpoint.zero(row, group) ^ (FLOAT_ZEROS ? 0 : SIGN_BIAS);
    }

    DEVICE u32 group_half(int strip, int k_tile, int at) const {
        const auto group = [&](int g) { return origin.group(first_group(weights, k_tile) + g); };
        if (Supers::BYTES > 0 && at >= SUPERS_AT)
            return stream_half<Supers>(strip, at - SUPERS_AT,
                                       [&](int row, int which) { return checkpoint.super(row, k_tile, which); });
        if (StoredZeros::BYTES > 0 && at >= ZEROS_AT)
            return stream_half<StoredZeros>(strip, at - ZEROS_AT,
                                            [&](int row, int g) { return stored_zero(row, group(g)); });
        return stream_half<Scales>(strip, at, [&](int row, int g) { return checkpoint.scale(row, group(g)); });
    }

    DEVICE u32 group_word(int strip, int k_tile, int at) const {
        u32 word = 0;
#pragma unroll 1
        for (int half = 0; half < 2; half++) word |= group_half(strip, k_tile, at + 2 * half) << 16 * half;
        return word;
    }

    // Of a stream of any length, whose fields field(i) gives. 32 fields fill `bits` words.
    template <class Field> static DEVICE u32 stream_word(u32 word, int bits, Field field) {
        const int first = (int)(word / bits * 32);
        return assemble_bits((int)(word % bits * 32), 32, bits, 32, [&](int i) { return field(first + i); });
    }

    DEVICE u32 apart_word(i64 index) const {
        const ApartRow shape = {weights, 0};
        const u32 word = (u32)(index % shape.words());
        const i64 first_row = index / shape.words() * weights.group_channels;
        const int row = first_row < weights.n ? (int)first_row : -1;
        if constexpr (SUB_SCALES) {
            if (word >= shape.supers_at())
                return stream_word(word - shape.supers_at(), 16, [&](int i) {
                    const int k_tile = i / ApartRow::SUPERS * 2;
                    return k_tile < weights.k_tiles ? checkpoint.super(row, k_tile, i % ApartRow::SUPERS) : 0;
                });
        }
        if (ZERO_BITS > 0 && word >= shape.zeros_at())
            return stream_word(word - shape.zeros_at(), ApartRow::ZERO_WIDTH,
                               [&](int g) { return stored_zero(row, origin.group(g)); });
        return stream_word(word, SCALE_BITS, [&](int g) { return checkpoint.scale(row, origin.group(g)); });
    }

    DEVICE u32 tile_word(i64 offset) const {
        const i64 index = offset / STRIP_BYTES, tile = index / QK_TILE_STRIPS;
        const int strip = (int)(tile / weights.k_tiles * QK_TILE_STRIPS + index % QK_TILE_STRIPS);
        const int k_tile = (int)(tile % weights.k_tiles), at = (int)(offset % STRIP_BYTES);
        return at < CODE_BYTES ? code_word(strip, k_tile, at / 4) : group_word(strip, k_tile, at - CODE_BYTES);
    }

    // Value `index` of the packed table, whose entries run by the second code and then the first.
    DEVICE float table_value(int index) const {
        const int first = index / 2 % (1 << BITS), second = BITS == 8 ? first : index / 2 >> BITS;
        const int code = index % 2 ? second : first;
        if (!arguments.source.table) return arguments.builtin_table[code];
        const i64 at = arguments.source.pair_table ? (first << BITS | second) * 2 + index % 2 : code;
        return global_load<float>(arguments.source.table + at * 4);
    }

    DEVICE float largest_value() const {
        if (is_small_float(CODE))
            return CODE == Type::e5m2 ? 57344 : CODE == Type::e4m3 ? 448 : number_value(CODE, low_bits(BITS - 1));
        float largest = is_table(CODE) ? 1 : FLOAT_ZEROS ? 1 << (BITS - 1) : low_bits(BITS);
        for (int i = 0; i < 2 * TABLE_ENTRIES; i++) largest = float_max(largest, magnitude(table_value(i)));
        return largest;
    }

    // It brings the largest weight that the row's scales allow to between 2^14 and 2^15.
    DEVICE float boost(int row) const {
        if (!WIDE_SCALES || row < 0) return 1;
        const qk_tensors &source = arguments.source;
        const float value = largest_value();
        float largest = 0;
        for (int packed_group = 0; packed_group < weights.groups; packed_group++) {
            const int group = origin.group(packed_group);
            if (group < 0) continue;
            const u32 bits = checkpoint.scale(row, group);
            const float scale = !TWO_LEVEL
                                    ? number_value(SCALE_TYPE, bits)
                                    : two_level_scale(source.scale_table, source.super_scales, arguments.scale_offset,
                                                      bits, (i64)row * source.groups + group);
            const float offset =
                FLOAT_ZEROS ? centred_offset(scale, number_value(SCALE_TYPE, checkpoint.zero(row, group))) : 0;
            largest = float_max(largest, magnitude(scale) * value + magnitude(offset));
        }
        return largest > 0 ? power_of_two(smaller(14 + 127 - (int)(bits_of(largest) >> 23), 110)) : 1;
    }

    DEVICE u32 factor_word(i64 index) const {
        const int row = origin.row((int)(index / 4 * 2 + index % 2));
        if (index / 2 % 2) return bits_of(boost(row));
        if (row < 0 || !arguments.source.global_scales) return bits_of(1.0F);
        return load_field<32>(arguments.source.global_scales, part_of(arguments.source, row));
    }

    DEVICE u32 second_level_word(i64 offset) const {
        if (offset < SCALE_OFFSET_AT) return global_load<u32>(arguments.source.scale_table + offset);
        if (offset < SUPER_SCALES_AT) return bits_of(arguments.scale_offset);
        return global_load<u32>(arguments.source.super_scales + offset - SUPER_SCALES_AT);
    }

    DEVICE u32 word(const char *at) const {
        if (TWO_LEVEL && at >= weights.second_level) return second_level_word(at - weights.second_level);
        if (is_table(CODE) && at >= weights.table) return bits_of(table_value((int)(at - weights.table) / 4));
        if (GROUPS_APART && at >= weights.rows) return apart_word((at - weights.rows) / 4);
        if (TILE_GROUPS == 0 && at >= weights.rows)
            return group_word((int)((at - weights.rows) / GROUP_BYTES), 0, (int)((at - weights.rows) % GROUP_BYTES));
        if (weights.factors && at >= weights.factors) return factor_word((at - weights.factors) / 4);
        return tile_word(at - weights.tiles);
    }
};

// From the end, so that the few slow words there start first.
KERNEL(qk_pack_arguments, QK_THREADS, 1) {
    const qk_packed_weights &weights = arguments.weights;
    const Packer packer = {arguments, weights, {arguments.source, weights.n}, {weights}};
    const i64 threads = (i64)block_count() * QK_THREADS;
    for (i64 index = (i64)block_index() * QK_THREADS + thread_index(); index < arguments.words; index += threads) {
        char *at = const_cast<char *>(weights.tiles) + (arguments.words - 1 - index) * 4;
        global_store(at, packer.word(at));
    }
}
