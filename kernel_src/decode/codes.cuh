// A lane's codes of one strip, in registers. Indices are constants once the loops over steps are unrolled.
#pragma once
#include "layout.cuh"

constexpr Type ACTIVATION = QK_ACTIVATION;

// What comes off a packed integer code where there is no zero for each group.
constexpr u32 CONSTANT_ZERO = CODE == Type::ternary ? 1 : SIGN_BIAS + (FLOAT_ZEROS ? CENTRE : QK_CONSTANT_ZERO);

constexpr u32 EACH_BYTE = 0x01010101;
DEVICE constexpr u32 in_each_slice(u32 bits) { return bits * (~0U / low_bits(SLICE_BITS)); }
DEVICE constexpr u32 twice(u32 half) { return half * 0x10001; }

// One register's codes, from bit `at` of each slice. The other bits hold other codes.
struct CodeField {
    u32 word;
    int at;
};

struct Codes {
    u32 words[CODE_WORDS];

    template <class Address> DEVICE void read(Address from, int lane) {
#pragma unroll
        for (int word = 0; word + 4 <= CODE_WORDS; word += 4) read_run<4>(from, lane, word);
        if constexpr (CODE_WORDS % 4) read_run<2>(from, lane, CODE_WORDS - 2);
    }

    template <int COUNT, class Address> DEVICE void read_run(Address from, int lane, int first) {
        const auto run = load<Vector<u32, COUNT>>(from + code_word_offset(lane, first));
#pragma unroll
        for (int i = 0; i < COUNT; i++) words[first + i] = run.at[i];
    }

    DEVICE CodeField field(int i) const {
        constexpr int WIDTH = BITS * ELEMENTS / SLICES;
        const int word = i * WIDTH / SLICE_BITS, at = i * WIDTH % SLICE_BITS, here = SLICE_BITS - at;
        if (WIDTH <= here) return {words[word], at};
        const u32 first_part = in_each_slice(low_bits(here));
        return {(words[word] >> at & first_part) | (words[word + 1] << here & ~first_part), 0};
    }
};
