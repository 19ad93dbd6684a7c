// Which rows of x belong to which expert. The bounds come from the device, so nothing here trusts them.
#pragma once
#include "arguments.h"
#include "bits.cuh"

DEVICE int clamped(int value, int least, int most) { return value < least ? least : smaller(value, most); }

// Rows `first` to `end` of x and y, which are always within M. It is empty for a tile that no expert has.
struct ExpertSpan {
    int expert, first, end;
};

DEVICE ExpertSpan rows_of_expert(const qk_expert_rows &rows, int m, int expert) {
    if (expert >= rows.experts) return {};
    const char *bounds = rows.bounds + (i64)expert * 4;
    if (rows.padded_rows == 0) {
        const int first = clamped(global_load<int>(bounds), 0, m);
        return {expert, first, clamped(global_load<int>(bounds + 4), first, m)};
    }
    const int count = rows.bounds ? clamped(global_load<int>(bounds), 0, rows.padded_rows) : rows.padded_rows;
    return {expert, expert * rows.padded_rows, expert * rows.padded_rows + count};
}

// The first expert that has the row, or -1. A whole warp calls it, after wait_for_earlier_kernels.
DEVICE int expert_of_row(const qk_expert_rows &rows, int m, int row, int lane) {
    int first = rows.experts;
#pragma unroll 4
    for (int expert = lane; expert < rows.experts; expert += WARP) {
        const ExpertSpan span = rows_of_expert(rows, m, expert);
        if (span.first <= row && row < span.end) first = smaller(first, expert);
    }
#pragma unroll
    for (int mask = 1; mask < WARP; mask *= 2) first = smaller(first, from_lane(first, lane ^ mask));
    return first < rows.experts ? first : -1;
}

// Of an expert's rows, those in its last tile if they are at most SHORT; or else the others.
template <int HEIGHT, int SHORT> DEVICE ExpertSpan part_of(ExpertSpan span, bool short_tile) {
    const int over = (span.end - span.first) % HEIGHT, cut = span.end - (over <= SHORT ? over : 0);
    return {span.expert, short_tile ? cut : span.first, short_tile ? span.end : cut};
}

// Each expert's rows are cut into tiles of HEIGHT, and the tiles are numbered in order. Those of at most SHORT rows
// come after all others, where they fill the last wave and do not put blocks that share x out of step. Returns the
// span from a tile's first row to at least its last. A whole warp calls it, and each lane reads EACH experts at once.
template <int HEIGHT, int SHORT, int EACH>
DEVICE ExpertSpan find_expert_tile(const qk_expert_rows &rows, int m, int tile, int lane) {
    const auto tiles_of = [](ExpertSpan span) { return (span.end - span.first + HEIGHT - 1) / HEIGHT; };
    const int round = (rows.experts + EACH * WARP - 1) & -(EACH * WARP);
#pragma unroll 1
    for (int at = 0; at < (SHORT ? 2 * round : rows.experts); at += EACH * WARP) {
        const bool short_tiles = SHORT && at >= round;
        const int start = short_tiles ? at - round : at;
        ExpertSpan spans[EACH], found = {};
        i64 own = 0;
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            spans[i] = rows_of_expert(rows, m, start + lane * EACH + i);
            if constexpr (SHORT > 0) spans[i] = part_of<HEIGHT, SHORT>(spans[i], short_tiles);
            own += tiles_of(spans[i]);
        }
        // Offsets that go back and forth can claim far more tiles than there are, so the sums saturate.
        int through = own > tile ? tile + 1 : (int)own;
#pragma unroll
        for (int distance = 1; distance < WARP; distance *= 2) {
            const int earlier = from_lane(through, (lane - distance) & (WARP - 1));
            if (lane >= distance) through += smaller(earlier, tile + 1 - through);
        }
        const int before = from_lane(through, (lane - 1) & (WARP - 1));
        int left = lane ? tile - before : tile;
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            if (left >= 0 && left < tiles_of(spans[i]))
                found = {spans[i].expert, spans[i].first + left * HEIGHT, spans[i].end};
            if (left >= 0) left -= tiles_of(spans[i]);
        }
        tile -= from_lane(through, WARP - 1);
        if (tile < 0) return {warp_sum(found.expert), warp_sum(found.first), warp_sum(found.end)};
    }
    return {};
}
