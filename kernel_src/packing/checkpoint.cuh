// Reads single fields, as bits, from the layouts that checkpoints use. A row, k or group of -1 is padding, and gives 0.
#pragma once
#include "layout.cuh"
#include "packing/gguf.cuh"

// The values of qk_layout.
enum class Layout : int {
    plain,
    gptq,
    columns,
    gptq_borrow,
    awq,
    rows,
    compressed,
    compressed_padded,
    bitsandbytes,
    gguf = 64
};

DEVICE i64 ceil_div(i64 count, int unit) { return (count + unit - 1) / unit; }

// Of an array whose elements take whole bytes.
template <int WIDTH> DEVICE u32 load_field(const char *array, i64 index) {
    using Element = Holder<WIDTH>;
    return global_load<Element>(array + index * (i64)sizeof(Element)) & low_bits(WIDTH);
}

struct Checkpoint {
    static constexpr int BLOCK_K = SUB_SCALES ? 256 : 32, BLOCK_GROUPS = SUB_SCALES ? 2 * GROUPS : 1;
    const qk_tensors &source;
    int n;

    DEVICE Layout layout() const { return (Layout)source.layout; }
    DEVICE bool is_gguf() const { return source.layout > (int)Layout::gguf; }
    DEVICE int scale_rows() const { return (int)ceil_div(n, source.group_channels); }

    DEVICE GgufBlock block(int row, int index) const {
        const Ggml type = (Ggml)(source.layout - (int)Layout::gguf);
        return {type, source.codes + ((i64)row * (source.k / BLOCK_K) + index) * block_bytes(type)};
    }

    // Streams of words, whose elements only the padded layout keeps from straddling two.
    DEVICE i64 stream_bytes(int length) const {
        return 4 *
               (layout() == Layout::compressed_padded ? ceil_div(length, 32 / BITS) : ceil_div((i64)length * BITS, 32));
    }
    DEVICE u32 element(const char *stream, int i, i64 word_stride) const {
        constexpr int PER_WORD = 32 / BITS;
        if (layout() == Layout::awq) i = i / 8 * 8 + i % 2 * 4 + i % 8 / 2; // a word's even channels come first
        const i64 bit = layout() == Layout::compressed_padded ? (i64)(i / PER_WORD) * 32 + (i64)(i % PER_WORD) * BITS
                                                              : (i64)i * BITS;
        return read_bits<u32>(stream, bit, BITS, word_stride);
    }

    DEVICE u32 code(int row, int k) const {
        if (row < 0 || k < 0) return 0;
        if (is_gguf()) return block(row, k / BLOCK_K).code(k % BLOCK_K);
        switch (layout()) {
        case Layout::plain: return load_field<BITS>(source.codes, (i64)row * source.k + k);
        case Layout::awq: return element(source.codes + k * stream_bytes(n), row, 4);
        case Layout::rows: return read_bits<u8>(source.codes, ((i64)row * source.k + k) * BITS, BITS);
        case Layout::bitsandbytes: return read_bits<u8>(source.codes, ((i64)row * source.k + (k ^ 1)) * BITS, BITS);
        case Layout::compressed:
        case Layout::compressed_padded: return element(source.codes + row * stream_bytes(source.k), k, 4);
        default: return element(source.codes + (i64)row * 4, k, (i64)n * 4);
        }
    }

    DEVICE i64 scale_index(int row, int group) const {
        const bool by_group = layout() >= Layout::gptq && layout() <= Layout::awq;
        const int r = row / source.group_channels;
        return by_group ? (i64)group * scale_rows() + r : (i64)r * source.groups + group;
    }

    // A layer without scales is packed with one of 1, in fp32.
    DEVICE u32 scale(int row, int group) const {
        if (row < 0 || group < 0) return 0;
        if (is_gguf()) return block(row, group / BLOCK_GROUPS).scale(group % BLOCK_GROUPS);
        return source.scales ? load_field<SCALE_BITS>(source.scales, scale_index(row, group)) : bits_of(1.0F);
    }

    DEVICE u32 integer_zero(int r, int group) const {
        if (layout() == Layout::rows)
            return read_bits<u8>(source.zeros + group * ceil_div((i64)scale_rows() * BITS, 8), (i64)r * BITS, BITS);
        if (layout() == Layout::compressed || layout() == Layout::compressed_padded)
            return element(source.zeros + (i64)group * 4, r, (i64)source.groups * 4);
        const char *stream = source.zeros + group * stream_bytes(scale_rows());
        if (layout() != Layout::gptq_borrow)
            return (element(stream, r, 4) + (layout() == Layout::gptq)) & low_bits(BITS);
        return extract_bits<u32>((i64)r * BITS, BITS,
                                 [&](i64 word) { return global_load<u32>(stream + word * 4) + ~0U / low_bits(BITS); });
    }

    DEVICE u32 zero(int row, int group) const {
        if (row < 0 || group < 0) return 0;
        if (is_gguf()) return block(row, group / BLOCK_GROUPS).offset(group % BLOCK_GROUPS);
        if (FLOAT_ZEROS) return load_field<SCALE_BITS>(source.zeros, scale_index(row, group));
        if (layout() == Layout::plain) return load_field<BITS>(source.zeros, scale_index(row, group));
        return integer_zero(row / source.group_channels, group);
    }

    // `which` is 0 for the scales' and 1 for the zeros'.
    DEVICE u32 super(int row, int k_tile, int which) const {
        if (row < 0) return 0;
        if (is_gguf()) return block(row, k_tile / 2).super(which);
        return load_field<16>(which ? source.super_zeros : source.super_scales,
                              row * ceil_div(source.k, 256) + k_tile / 2);
    }
};

// The part, of those with a global scale, that holds a row.
DEVICE int part_of(const qk_tensors &tensors, int row) {
    int part = 0;
    while (row >= tensors.part_ends[part]) part++;
    return part;
}
