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

template <class Sum> struct MmaOperands {
    Format format;
    Sum *sums;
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

void load_sums(Tile &tile, u32 lane, const float *sums) {
    for (u32 i = 0; i < 4; i++) tile.sum(lane, i) = sums[i];
}

void load_sums(Tile &tile, u32 lane, const u32 *pairs) {
    for (u32 i = 0; i < 4; i++) tile.sum(lane, i) = element(Format::f16, pairs[i / 2], int(i % 2));
}

void store_sums(Tile &tile, u32 lane, float *sums) {
    for (u32 i = 0; i < 4; i++) sums[i] = truncate(tile.sum(lane, i));
}

void store_sums(Tile &tile, u32 lane, u32 *pairs) {
    for (u32 i = 0; i < 2; i++) pairs[i] = make_pair(Format::f16, tile.sum(lane, 2 * i), tile.sum(lane, 2 * i + 1));
}

template <class Sum> void perform_mma(Warp &warp) {
    Tile tile;
    for (u32 lane = 0; lane < LANES; lane++) {
        const auto &operands = warp.operands<MmaOperands<Sum>>(lane);
        tile.set_a(operands.format, lane, operands.a);
        tile.set_b_pair(operands.format, lane / 4, lane % 4 * 2, operands.b_low);
        tile.set_b_pair(operands.format, lane / 4, lane % 4 * 2 + 8, operands.b_high);
        load_sums(tile, lane, operands.sums);
    }
    tile.multiply();
    for (u32 lane = 0; lane < LANES; lane++) store_sums(tile, lane, warp.operands<MmaOperands<Sum>>(lane).sums);
}

template <class Sum> void issue_mma(MmaOperands<Sum> operands) {
    static constexpr Collective MMA{"mma", perform_mma<Sum>, true};
    gather(MMA, &operands);
}

} // namespace

// The products are exact in double, so a host that fuses them gets the same bits.
#if defined(__x86_64__) && !defined(__clang__)
__attribute__((target_clones("fma", "default")))
#endif
void Tile::multiply() {
    for (u32 column = 0; column < COLUMNS; column++) {
        double totals[ROWS];
        memcpy(totals, sums[column], sizeof totals);
#pragma GCC unroll 1
        for (u32 k = 0; k < DEPTH; k++)
            for (u32 row = 0; row < ROWS; row++) totals[row] += a[k][row] * b[column][k];
        memcpy(sums[column], totals, sizeof totals);
    }
}

void ptx::load_matrices(u32 *matrices, u32 row) {
    static constexpr Collective LOAD{"load_matrices", perform_load, true};
    LoadOperands operands{matrices, row};
    gather(LOAD, &operands);
}

void ptx::mma(Format format, float *sums, const u32 *a, u32 b_low, u32 b_high) {
    issue_mma<float>({format, sums, a, b_low, b_high});
}

void ptx::mma_f16_sums(u32 *sums, const u32 *a, u32 b_low, u32 b_high) {
    issue_mma<u32>({Format::f16, sums, a, b_low, b_high});
}

} // namespace sim
