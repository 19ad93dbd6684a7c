// From a packed strip to matrix operands. Both main loops decode through this, whatever the format.
#pragma once
#include "decode/bytes.cuh"
#include "decode/floats.cuh"
#include "decode/integers.cuh"
#include "decode/table.cuh"
#include "groups.cuh"

constexpr bool F16_ACCUMULATE = QK_F16_ACCUMULATE, X_BLOCK_SCALES = QK_X_BLOCK_SCALES;

// Times in a tile that sums are scaled and added to the running ones. That takes fewer instructions than scaling
// the weights while tokens are few, and is the only way for 8-bit operands.
constexpr int SUM_RUNS = QK_SCALE_ON_SUMS ? GROUPS : 0;
// Else scales go on the weights, or a whole row's on its final sums.
constexpr bool SCALE_WEIGHTS = X_BYTES == 2 && SUM_RUNS == 0 && (TILE_GROUPS > 0 || FLOAT_ZEROS || F16_ACCUMULATE);
constexpr bool BOOSTED = SCALE_WEIGHTS && WIDE_SCALES && ACTIVATION == Type::f16 && !F16_ACCUMULATE;

// A lane's share of one strip, in registers, as it moves along K.
struct Strip {
    static constexpr int GROUP_STEPS = TILE_STEPS / GROUPS;
    Codes codes;
    Groups groups;
    RowFactors row;
    int lane, channel;

    // Reads what holds for the whole row.
    DEVICE void start(const qk_packed_weights &weights, int strip, int own_lane) {
        const char *record = weights.rows + (i64)strip * ROW_BYTES;
        lane = own_lane;
        channel = lane_channel(strip, lane);
        row = global_load<RowFactors>(record + lane / 4 * sizeof(RowFactors));
        if constexpr (TILE_GROUPS == 0) groups.read(weights, record + ROW_GROUP_AT, channel, 0);
    }

    DEVICE void read(const qk_packed_weights &weights, SharedAddress from, int k_tile) {
        codes.read(from, lane);
        if constexpr (TILE_GROUPS > 0) groups.read(weights, from + CODE_BYTES, channel, k_tile);
    }

    // value(code) - zero, for register i.
    DEVICE u32 unscaled(int i, int group) const {
        const CodeField field = codes.field(i);
        const u32 zeros = ZEROS == Zeros::integers ? groups.zero_pair(group) : twice(CONSTANT_ZERO);
        if constexpr (X_BYTES == 1) return decode_to_bytes(field, zeros >> 16 * (i % 2) & 0xff);
        else if constexpr (is_table(CODE)) return decode_by_table(field, lane);
        else if constexpr (is_small_float(CODE)) return decode_floats(field);
        else return decode_integers(field, zeros, i % 2);
    }

    DEVICE u32 boosted_pair(float first, float second) const {
        if constexpr (BOOSTED) return pair_from_floats<ACTIVATION>(first * row.boost[0], second * row.boost[1]);
        else return pair_from_floats<ACTIVATION>(first, second);
    }

    // Both channels' scales, in the activations' type.
    DEVICE u32 scale_pair(int group) const {
        if constexpr (SCALE_TYPE == ACTIVATION) return groups.scales.words[group];
        else if constexpr (SCALE_TYPE == Type::e4m3 && ACTIVATION == Type::f16)
            return fp8_to_f16<SCALE_TYPE>({groups.scales.words[group / 2], group % 2 * 16});
        else return boosted_pair(groups.scale(group, 0), groups.scale(group, 1));
    }

    DEVICE u32 scaled(u32 values, int group, int c) const {
        const u32 scale = both_halves(scale_pair(group), c);
        if constexpr (!FLOAT_ZEROS) return pair_multiply<ACTIVATION>(values, scale);
        const u32 offsets = boosted_pair(groups.offset(group, 0), groups.offset(group, 1));
        return pair_fma<ACTIVATION>(values, scale, both_halves(offsets, c));
    }

    DEVICE void decode(int step, u32 (&operand)[4]) const {
#pragma unroll
        for (int r = 0; r < 4; r++) {
            operand[r] = unscaled(4 * step + r, step / GROUP_STEPS);
            if constexpr (SCALE_WEIGHTS) operand[r] = scaled(operand[r], step / GROUP_STEPS, r % 2);
        }
    }

    // What the sums of a run must be multiplied by.
    DEVICE float run_scale(int run, int c) const { return TILE_GROUPS > 0 ? groups.scale(run, c) : 1.0F; }

    // And the final sums.
    DEVICE float row_scale(int c) const {
        if constexpr (BOOSTED) return row.global[c] * float_from_bits(0x7f000000 - bits_of(row.boost[c]));
        else return TILE_GROUPS > 0 || SCALE_WEIGHTS ? row.global[c] : row.global[c] * groups.scale(0, c);
    }
};
