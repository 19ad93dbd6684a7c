// The warp-wide matrix instructions.
#include "device/instructions.h"
#include "device/machine.h"
#include "device/tile.h"

namespace sim {
namespace {

struct LoadOperands {
    u32 *matrices;
    u32 row;
};

struct MmaOperands {
    Format format;
    bool f16_sums;
    u32 *sums;
    const u32 *a;
    u32 b_low, b_high;
};

void perform_load(Warp &warp) {
    const char *what = "load_matrices";
    SharedMemory &shared = warp.block->shared;
    for (u32 lane = 0; lane < LANES; lane++) {
        const Thread &thread = warp.lanes[lane];
        const u32 offset = shared.offset_of(thread, what, warp.operands<LoadOperands>(lane).row, CHUNK, CHUNK);
        const u8 *row = shared.read(thread, what, offset, CHUNK);
        for (u32 word = 0; word < 4; word++)
            memcpy(&warp.operands<LoadOperands>(lane % 8 * 4 + word).matrices[lane / 8], row + word * sizeof(u32),
                   sizeof(u32));
    }
}

void load_sums(Tile &tile, u32 lane, const MmaOperands &operands) {
    if (!operands.f16_sums) return tile.load_sums(lane, operands.sums);
    for (u32 i = 0; i < 4; i++) tile.sum(lane, i) = element(Format::f16, operands.sums[i / 2], int(i % 2));
}

void store_sums(Tile &tile, u32 lane, const MmaOperands &operands) {
    if (!operands.f16_sums) return tile.store_sums(lane, operands.sums);
    for (u32 i = 0; i < 2; i++)
        operands.sums[i] = make_pair(Format::f16, tile.sum(lane, 2 * i), tile.sum(lane, 2 * i + 1));
}

void perform_mma(Warp &warp) {
    Tile tile(warp.operands<MmaOperands>(0).format);
    for (u32 lane = 0; lane < LANES; lane++) {
        const auto &operands = warp.operands<MmaOperands>(lane);
        tile.set_a(lane, operands.a);
        tile.set_b(lane / 4, lane % 4, operands.b_low);
        tile.set_b(lane / 4, lane % 4 + 4, operands.b_high);
        load_sums(tile, lane, operands);
    }
    tile.multiply();
    for (u32 lane = 0; lane < LANES; lane++) store_sums(tile, lane, warp.operands<MmaOperands>(lane));
}

void issue_mma(MmaOperands operands) {
    static constexpr Collective MMA{"mma", perform_mma, true};
    gather(MMA, &operands);
}

} // namespace

// The products are exact in double, so a host that fuses them gets the same bits.
#if defined(__x86_64__) && !defined(__clang__)
#define WIDE_VECTORS __attribute__((target_clones("fma", "default")))
#else
#define WIDE_VECTORS
#endif

// Left to itself, GCC makes its vectors along k, and spends its time shuffling them.
WIDE_VECTORS void Tile::multiply_exactly() {
    using FourRows = double __attribute__((vector_size(4 * sizeof(double))));
    for (size_t row = 0; row < ROWS; row += 4) {
        FourRows totals[COLUMNS], weights;
        for (u32 column = 0; column < COLUMNS; column++) memcpy(&totals[column], &sums[column][row], sizeof weights);
        for (u32 k = 0; k < WORDS * per_word; k++) {
            memcpy(&weights, &a[k][row], sizeof weights);
            for (u32 column = 0; column < COLUMNS; column++) totals[column] += weights * b[column][k];
        }
        for (u32 column = 0; column < COLUMNS; column++) memcpy(&sums[column][row], &totals[column], sizeof weights);
    }
}

// The old sum and the 32 products are lined up with the largest of them, and lose all but 13 bits below its first.
WIDE_VECTORS void Tile::multiply_narrowly() {
    constexpr int KEPT_BITS = 13;
    for (u32 column = 0; column < COLUMNS; column++)
        for (u32 row = 0; row < ROWS; row++) {
            double terms[MAX_DEPTH + 1], largest = 0, total = 0;
            for (u32 k = 0; k < MAX_DEPTH; k++) terms[k] = a[k][row] * b[column][k];
            terms[MAX_DEPTH] = sums[column][row];
            for (const double term : terms) {
                largest = std::max(largest, std::fabs(term));
                total += term;
            }
            if (std::isfinite(total) && largest > 0) {
                const double unit = truncate(largest, 0) / (1 << KEPT_BITS), inverse = 1 / unit;
                int units = 0;
                for (const double term : terms) units += int(term * inverse);
                total = truncate(units * unit, KEPT_BITS);
            }
            sums[column][row] = total;
        }
}

void ptx::load_matrices(u32 *matrices, u32 row) {
    static constexpr Collective LOAD{"load_matrices", perform_load, true};
    LoadOperands operands{matrices, row};
    gather(LOAD, &operands);
}

void ptx::mma(Format format, void *sums, const u32 *a, u32 b_low, u32 b_high) {
    issue_mma({format, false, static_cast<u32 *>(sums), a, b_low, b_high});
}

void ptx::mma_f16_sums(u32 *sums, const u32 *a, u32 b_low, u32 b_high) {
    issue_mma({Format::f16, true, sums, a, b_low, b_high});
}

} // namespace sim
