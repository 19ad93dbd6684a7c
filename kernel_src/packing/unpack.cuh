// Reads the packed layout back, a thread for each weight: into a dense matrix, or into plain codes and scales.
#pragma once
#include "element.cuh"
#include "groups_apart.cuh"
#include "packing/checkpoint.cuh"

// The fields of one packed weight, as the checkpoint had them.
struct PackedWeight {
    const qk_packed_weights &weights;
    int channel, k;

    DEVICE int k_tile() const { return k / QK_TILE_K; }
    DEVICE int pair() const { return channel % QK_STRIP_N / 2; }
    DEVICE const char *strip() const {
        return weights.tiles + strip_offset(channel / QK_STRIP_N, k_tile(), weights.k_tiles);
    }

    // Of this channel at another k of the same tile.
    DEVICE u32 code(int at_k) const {
        const int within = at_k % QK_TILE_K, e = within % ELEMENTS, lane = pair() * 4 + within / ELEMENTS % 4;
        const int i = within / (4 * ELEMENTS) * 2 + channel % 2;
        using Slice = Either<SLICES == 1, u32, Either<SLICES == 2, u16, u8>>;
        const i64 first = (i64)(SLICES > 1 ? i : i * ELEMENTS + e) * BITS;
        return CODE_FLIP ^ extract_bits<Slice>(first, BITS, [&](i64 word) {
                   const u32 slice =
                       global_load<Slice>(strip() + code_word_offset(lane, (int)word) + e % SLICES * sizeof(Slice));
                   return SHUFFLED ? unshuffle_slice(slice) : slice;
               });
    }

    template <class Stream> DEVICE u32 field(int array_at, int index) const {
        const char *groups =
            TILE_GROUPS > 0 ? strip() + CODE_BYTES : weights.rows + (i64)(channel / QK_STRIP_N) * GROUP_BYTES;
        using Unit = Either<Stream::BYTES % 4 == 2, u16, u32>;
        return read_bits<Unit>(groups + array_at + (i64)pair() * Stream::BYTES,
                               (i64)(2 * index + channel % 2) * Stream::FIELD_BITS, Stream::FIELD_BITS);
    }

    DEVICE int tile_group() const { return k % QK_TILE_K * GROUPS / QK_TILE_K; }
    DEVICE int group() const { return k / weights.group_size; }
    DEVICE ApartRow apart() const { return {weights, apart_row_index(weights, channel)}; }

    DEVICE u32 scale() const { return GROUPS_APART ? apart().scale(group()) : field<Scales>(0, tile_group()); }
    DEVICE u32 zero() const {
        const u32 stored = GROUPS_APART ? apart().zero(group()) : field<StoredZeros>(ZEROS_AT, tile_group());
        return stored ^ (FLOAT_ZEROS ? 0 : SIGN_BIAS);
    }
    DEVICE u32 super(int which) const {
        return GROUPS_APART ? apart().super(k_tile(), which) : field<Supers>(SUPERS_AT, which);
    }
    DEVICE float global() const {
        const RowFactors factors = row_factors(weights, channel);
        return channel % 2 ? factors.global[1] : factors.global[0];
    }

    DEVICE float code_value() const {
        if (!is_table(CODE)) return number_value(CODE, code(k));
        const u32 entry = BITS == 8 ? code(k) : code(k & ~1) | code(k | 1) << BITS;
        return global_load<float>(weights.table + ((i64)entry * 2 + k % 2) * 4);
    }

    DEVICE float scale_value(u32 bits, int which) const {
        if (TWO_LEVEL) return packed_two_level_scale(weights, bits, channel, group());
        return SUB_SCALES ? sub_scale(bits, super(which)) : number_value(SCALE_TYPE, bits);
    }

    // In double, where all but the last multiply is exact.
    DEVICE float value(int constant_zero) const {
        const double code = code_value(), step = scale_value(scale(), 0);
        if (ZEROS == Zeros::constant) return (float)((code - constant_zero) * step * global());
        const double stored = FLOAT_ZEROS ? scale_value(zero(), 1) : number_value(CODE, zero());
        return (float)((ZEROS == Zeros::offsets ? code * step - stored : (code - stored) * step) * global());
    }
};

template <int WIDTH> DEVICE void store_field(char *array, i64 index, u32 bits) {
    using Element = Holder<WIDTH>;
    if (array) global_store(array + index * (i64)sizeof(Element), (Element)bits);
}

// The first weight that a field covers writes it. Under act-order a group's later parts write the same again.
DEVICE void unpack_weight(const qk_tensors &plain, const PackedWeight &weight, int row, int k) {
    const qk_packed_weights &weights = weight.weights;
    store_field<BITS>(plain.codes, (i64)row * plain.k + k, weight.code(weight.k));
    if (weight.k % weights.group_size == 0 && row % plain.group_channels == 0) {
        const i64 index = Checkpoint{plain, weights.n}.scale_index(row, Origin{weights}.group(weight.group()));
        store_field<SCALE_BITS>(plain.scales, index, weight.scale());
        if (ZERO_BITS > 0) store_field<ZERO_BITS>(plain.zeros, index, weight.zero());
    }
    if (SUB_SCALES && k % 256 == 0) {
        const i64 index = row * ceil_div(plain.k, 256) + k / 256;
        store_field<16>(plain.super_scales, index, weight.super(0));
        if (FLOAT_ZEROS) store_field<16>(plain.super_zeros, index, weight.super(1));
    }
    if (plain.global_scales && k == 0 && row + 1 == plain.part_ends[part_of(plain, row)])
        store_field<32>(plain.global_scales, part_of(plain, row), bits_of(weight.global()));
}

DEVICE void unpack_tables(const qk_tensors &plain, const qk_packed_weights &weights, i64 first, i64 threads) {
    const i64 values = !plain.table ? 0 : plain.pair_table ? 2 * TABLE_ENTRIES : 1 << BITS;
    for (i64 i = first; i < values; i += threads) {
        const i64 swapped = (i / 2 % (1 << BITS) << BITS | i / 2 >> BITS) * 2 + i % 2;
        store_field<32>(plain.table, i, load_field<32>(weights.table, plain.pair_table ? swapped : 2 * i));
    }
    if (!plain.scale_table && (SUB_SCALES || !plain.super_scales)) return;
    for (i64 i = first; i < 256; i += threads)
        store_field<32>(plain.scale_table, i, load_field<32>(weights.second_level, i));
    for (i64 i = first; i < ceil_div((i64)weights.n * weights.groups, 256); i += threads)
        store_field<32>(plain.super_scales, i, load_field<32>(weights.second_level + SUPER_SCALES_AT, i));
}

KERNEL(qk_unpack_arguments, QK_THREADS, 1) {
    const qk_packed_weights &weights = arguments.weights;
    const i64 first = (i64)block_index() * QK_THREADS + thread_index(), threads = (i64)block_count() * QK_THREADS;
    if (!arguments.dense) unpack_tables(arguments.plain, weights, first, threads);
    for (i64 index = first; index < (i64)weights.n * weights.k; index += threads) {
        const PackedWeight weight = {weights, (int)(index / weights.k), (int)(index % weights.k)};
        const int row = Origin{weights}.row(weight.channel), k = Origin{weights}.k(weight.k);
        if (k < 0) continue;
        if (!arguments.dense) unpack_weight(arguments.plain, weight, row, k);
        else
            store_element((Type)arguments.dense_type, arguments.dense, (i64)row * arguments.plain.k + k,
                          weight.value(arguments.constant_zero));
    }
}
