// Streams of bit fields: field i of width b is bits [i * b, i * b + b), lowest first.
#pragma once
#include "ptx/memory.cuh"

DEVICE constexpr int smaller(int a, int b) { return a < b ? a : b; }
DEVICE constexpr u32 low_bits(int count) { return count >= 32 ? ~0U : (1U << count) - 1; }
// To the right where `distance` is negative.
DEVICE constexpr u32 shift_left(u32 word, int distance) { return distance >= 0 ? word << distance : word >> -distance; }

// The narrowest integer that holds a field.
template <int WIDTH> using Holder = Either<(WIDTH > 16), u32, Either<(WIDTH > 8), u16, u8>>;

template <class T> DEVICE T load(SharedAddress from) { return shared_load<T>(from); }
template <class T> DEVICE T load(const char *from) { return global_load<T>(from); }

// Bits [first, first + width) of the stream whose field i is field(i), for i below `count`.
template <class Field> DEVICE u32 assemble_bits(int first, int width, int field_bits, int count, Field field) {
    u32 bits = 0;
#pragma unroll 1
    for (int i = first / field_bits; i < count && i * field_bits < first + width; i++)
        bits |= shift_left(field(i), i * field_bits - first);
    return bits & low_bits(width);
}

// `width` bits from bit `first` of a stream that is stored in Units, of which unit(i) reads one.
template <class Unit, class Read> DEVICE u32 extract_bits(i64 first, int width, Read unit) {
    constexpr int UNIT_BITS = 8 * sizeof(Unit);
    const int skip = (int)(first % UNIT_BITS);
    u32 bits = (u32)unit(first / UNIT_BITS) >> skip;
    if (skip + width > UNIT_BITS) bits |= (u32)unit(first / UNIT_BITS + 1) << (UNIT_BITS - skip);
    return bits & low_bits(width);
}

// The same from global memory, with the units `stride` bytes apart.
template <class Unit> DEVICE u32 read_bits(const char *stream, i64 first, int width, i64 stride = sizeof(Unit)) {
    return extract_bits<Unit>(first, width, [&](i64 i) { return global_load<Unit>(stream + i * stride); });
}

// A short stream in registers. In memory it is padded to a multiple of 2 bytes.
template <int BITS, int COUNT> struct Fields {
    static constexpr int BYTES = (BITS * COUNT + 15) / 16 * 2;
    static constexpr int WORDS = BYTES < 4 ? 1 : (BYTES + 2) / 4, WORDS_AT_ONCE = smaller(WORDS & -WORDS, 4);
    static constexpr int FIELD_BITS = BITS > 0 ? BITS : 1, FIELDS = COUNT;
    u32 words[WORDS];

    template <class Address> DEVICE void read(Address from) {
        if constexpr (BYTES % 4) {
#pragma unroll
            for (int at = 0; at < BYTES; at += 4)
                words[at / 4] = load<u16>(from + at) | (at + 2 < BYTES ? (u32)load<u16>(from + at + 2) << 16 : 0);
        } else if constexpr (BYTES > 0) {
#pragma unroll
            for (int first = 0; first < WORDS; first += WORDS_AT_ONCE) {
                const auto some = load<Vector<u32, WORDS_AT_ONCE>>(from + first * 4);
#pragma unroll
                for (int i = 0; i < WORDS_AT_ONCE; i++) words[first + i] = some.at[i];
            }
        }
    }

    // Reads the index-th COUNT fields of a longer stream. Those of 12 bits always lie within two bytes, and
    // those of 24 within two pairs of bytes.
    DEVICE void read_part(SharedAddress stream, u32 index) {
        const SharedAddress from = stream + index * BITS * COUNT / 8;
        if constexpr (BITS * COUNT == 8) words[0] = load<u8>(from);
        else if constexpr (BITS * COUNT == 12) words[0] = (load<u8>(from) | load<u8>(from + 1) << 8) >> index % 2 * 4;
        else if constexpr (BITS * COUNT == 24)
            words[0] = (load<u16>(from - index % 2) | (u32)load<u16>(from - index % 2 + 2) << 16) >> index % 2 * 8;
        else read(from);
    }

    // Takes those of the lane whose place among its four is `index`.
    template <class Other> DEVICE void copy_from_quad(const Other &each, int index) {
#pragma unroll
        for (int i = 0; BITS > 0 && i < smaller(WORDS, Other::WORDS); i++) words[i] = from_quad(each.words[i], index);
    }

    // Field i becomes field(i).
    template <class Field> DEVICE void fill(Field field) {
#pragma unroll
        for (u32 &word : words) word = 0;
#pragma unroll
        for (int i = 0; BITS > 0 && i < COUNT; i++) {
            const u32 bits = field(i);
            words[i * BITS / 32] |= bits << i * BITS % 32;
            if (i * BITS % 32 + BITS > 32) words[i * BITS / 32 + 1] |= bits >> (32 - i * BITS % 32);
        }
    }

    DEVICE u32 operator[](int i) const {
        return extract_bits<u32>((i64)i * BITS, BITS, [&](i64 word) { return words[word]; });
    }
};
