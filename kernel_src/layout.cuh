// The packed layout, which depends on neither M nor the main loop.
//
// A strip is 16 channels by 128 of K. It holds its codes as [half 2][lane 32][step 4] words, each word one lane's
// share of a 16x16 matrix operand; then its scales as [pair 8][group] and its zeros likewise, a byte each. Operand
// rows r and r + 8 are channels 2r and 2r + 1, so a lane's sums are adjacent in y and need no transposing.
// Where a row has a single group, strips hold only codes, and each strip's scales and zeros follow the last tile.
#pragma once
#include "arguments.h"
#include "ptx/memory.cuh"

constexpr Type SCALE_TYPE = QK_SCALE_TYPE;
constexpr int TILE_GROUPS = QK_TILE_GROUPS; // 0 for a whole row
constexpr bool STORED_ZEROS = QK_STORED_ZEROS;

constexpr int STEP_K = 16, TILE_STEPS = QK_TILE_K / STEP_K;
constexpr int CODE_BYTES = 1024, SCALE_BYTES = 32, GROUP_BYTES = SCALE_BYTES + (STORED_ZEROS ? 16 : 0);
constexpr int STRIP_BYTES = CODE_BYTES + TILE_GROUPS * GROUP_BYTES, TILE_BYTES = QK_TILE_STRIPS * STRIP_BYTES;
static_assert(STRIP_BYTES == QK_STRIP_BYTES, "the host's sizes must match");

// Strips are numbered along N.
DEVICE i64 strip_offset(int strip, int k_tile, int k_tiles) {
    return ((i64)(strip / QK_TILE_STRIPS) * k_tiles + k_tile) * TILE_BYTES +
           (i64)(strip % QK_TILE_STRIPS) * STRIP_BYTES;
}

// Which strip is the index-th in memory.
struct StripPlace {
    int strip, k_tile;
    DEVICE StripPlace(i64 index, int k_tiles)
        : strip((int)(index / QK_TILE_STRIPS / k_tiles * QK_TILE_STRIPS + index % QK_TILE_STRIPS)),
          k_tile((int)(index / QK_TILE_STRIPS % k_tiles)) {}
};

// The first of a lane's two channels.
DEVICE int lane_channel(int strip, int lane) { return strip * QK_STRIP_N + lane / 4 * 2; }

// Element e of operand register r is in channel r % 2 of the lane's two, at this offset along the step's K.
DEVICE int operand_k(int lane, int r, int e) { return r / 2 * 8 + lane % 4 * 2 + e; }

template <class T> DEVICE T load(SharedAddress from) { return shared_load<T>(from); }
template <class T> DEVICE T load(const char *from) { return global_load<T>(from); }

// The scales and zeros of a lane's two channels, for COUNT groups.
template <int COUNT> struct Groups {
    Vector<u32, COUNT> scales;
    Vector<u16, COUNT> zeros;

    template <class Address> DEVICE void read(Address from, int lane) {
        scales = load<Vector<u32, COUNT>>(from + lane / 4 * COUNT * 4);
        if constexpr (STORED_ZEROS) zeros = load<Vector<u16, COUNT>>(from + COUNT * SCALE_BYTES + lane / 4 * COUNT * 2);
    }
};
