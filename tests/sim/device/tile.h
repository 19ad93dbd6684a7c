// One 16 x 8 x 16 product, and where its elements lie in a warp's registers. mma and wgmma share these layouts.
#pragma once
#include "device/numbers.h"

namespace sim {

struct Tile {
    static constexpr u32 ROWS = 16, COLUMNS = 8, DEPTH = 16;

    double a[DEPTH][ROWS], b[COLUMNS][DEPTH], sums[COLUMNS][ROWS];

    void set_a(Format format, u32 lane, const u32 *registers) {
        for (u32 i = 0; i < 4; i++)
            for (u32 half = 0; half < 2; half++)
                a[i / 2 * 8 + lane % 4 * 2 + half][i % 2 * 8 + lane / 4] = element(format, registers[i], int(half));
    }

    void set_b_pair(Format format, u32 column, u32 k, u32 pair) {
        b[column][k] = element(format, pair, 0);
        b[column][k + 1] = element(format, pair, 1);
    }

    // One of a lane's four.
    double &sum(u32 lane, u32 i) { return sums[lane % 4 * 2 + i % 2][i / 2 * 8 + lane / 4]; }

    // sums += a * b
    void multiply();
};

// Tensor cores cut their fp32 sums short, and do not round them.
inline float truncate(double sum) { return float(bits_as<double>(bits_as<u64>(sum) & ~u64{0} << 29)); }

} // namespace sim
