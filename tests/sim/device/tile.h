// One product of 16 rows, 8 columns and 32 bytes of depth, and where its elements lie in a warp's registers. mma and
// wgmma share these layouts.
#pragma once
#include "device/numbers.h"

namespace sim {

struct Tile {
    static constexpr u32 ROWS = 16, COLUMNS = 8, WORDS = 8, MAX_DEPTH = 4 * WORDS;

    explicit Tile(Format of) : format(of), per_word(elements_per_word(of)) {}

    void set_a(u32 lane, const u32 *registers) {
        for (u32 i = 0; i < 4; i++)
            for (u32 part = 0; part < per_word; part++)
                a[(i / 2 * 4 + lane % 4) * per_word + part][i % 2 * 8 + lane / 4] =
                    element(format, registers[i], int(part));
    }

    void set_b(u32 column, u32 word_index, u32 word) {
        for (u32 part = 0; part < per_word; part++)
            b[column][word_index * per_word + part] = element(format, word, int(part));
    }

    // One of a lane's four.
    double &sum(u32 lane, u32 i) { return sums[lane % 4 * 2 + i % 2][i / 2 * 8 + lane / 4]; }

    // From a lane's four registers, which hold int32 for int8 and else fp32.
    void load_sums(u32 lane, const u32 *registers) {
        for (u32 i = 0; i < 4; i++)
            sum(lane, i) = format == Format::int8 ? double(int(registers[i])) : bits_as<float>(registers[i]);
    }

    // Integer sums wrap round. Tensor cores cut their fp32 sums short, and do not round them.
    void store_sums(u32 lane, u32 *registers) {
        for (u32 i = 0; i < 4; i++)
            registers[i] = format == Format::int8 ? u32(static_cast<long long>(sum(lane, i)))
                                                  : bits_as<u32>(float(truncate(sum(lane, i), 23)));
    }

    // sums += a * b
    void multiply() { format == Format::e4m3 ? multiply_narrowly() : multiply_exactly(); }

  private:
    static double truncate(double value, int fraction_bits) {
        return bits_as<double>(bits_as<u64>(value) & ~u64{0} << (52 - fraction_bits));
    }
    void multiply_exactly();
    void multiply_narrowly();

    const Format format;
    const u32 per_word;
    double a[MAX_DEPTH][ROWS], b[COLUMNS][MAX_DEPTH], sums[COLUMNS][ROWS];
};

} // namespace sim
