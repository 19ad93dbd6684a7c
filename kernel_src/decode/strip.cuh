// From a packed strip to matrix operands. Both main loops decode through this, whatever the format.
#pragma once
#include "decode/bytes.cuh"
#include "decode/floats.cuh"
#include "decode/integers.cuh"
#include "decode/table.cuh"
#include "groups_apart.cuh"

constexpr bool F16_ACCUMULATE = QK_F16_ACCUMULATE, X_BLOCK_SCALES = QK_X_BLOCK_SCALES;

// Times in a tile that sums are scaled and added to the running ones. That takes fewer instructions than scaling
// the weights while tokens are few, and is the only way for 8-bit operands.
constexpr int SUM_RUNS = QK_SCALE_ON_SUMS ? GROUPS : 0;
// Else scales go on the weights, or a whole row's on its final sums.
constexpr bool SCALE_WEIGHTS = X_BYTES == 2 && SUM_RUNS == 0 && (TILE_GROUPS > 0 || FLOAT_ZEROS || F16_ACCUMULATE);
// e2m1 can leave its exponent's bias to a multiply that is there anyway. In fp16 that is the one on the final sums.
// In bf16 the products would underflow, so most of it goes into the scales, which their boost keeps in range.
constexpr bool BIAS_IN_SUMS = CODE == Type::e2m1 && ACTIVATION == Type::f16 && SUM_RUNS > 0;
constexpr bool BIAS_IN_SCALES =
    CODE == Type::e2m1 && ACTIVATION == Type::bf16 && SCALE_WEIGHTS && SCALE_TYPE == Type::e8m0;
constexpr float SCALES_FACTOR = BIAS_IN_SCALES ? 0x1p114F : 1, SUMS_FACTOR = BIAS_IN_SCALES ? 0x1p12F
                                                                             : BIAS_IN_SUMS ? 0x1p14F
                                                                                            : 1;
constexpr bool BOOSTED = BIAS_IN_SCALES || (SCALE_WEIGHTS && WIDE_SCALES && ACTIVATION == Type::f16 && !F16_ACCUMULATE);

constexpr bool F16_INTEGERS = ACTIVATION == Type::f16 && !is_table(CODE) && !is_small_float(CODE);
// Where these decoders were measured to be the quicker ones.
constexpr bool TWO_BITS_BY_BYTES = F16_INTEGERS && BITS == 2 && SCALE_WEIGHTS && QK_STEP_TILES > 1;
constexpr bool FOUR_BITS_BY_BYTES = F16_INTEGERS && BITS == 4 && SUM_RUNS == 1;

// A group's scales and offsets as they go on the weights, in the activations' type. One pair holds both channels'
// scales, or else each channel has a pair of its scale and offset, for which an fma reads one register.
struct WeightTerms {
    static constexpr int WORDS = FLOAT_ZEROS ? 2 : 1;
    u32 pairs[WORDS];

    static DEVICE float boosted(float term, const RowFactors &row, int c) {
        return BOOSTED ? term * row.boost[c] * SCALES_FACTOR : term;
    }

    template <int COUNT>
    DEVICE void set(const Groups<COUNT> &groups, int group, const RowFactors &row, u32 opaque_zero = 0) {
        const auto scale = [&](int c) { return boosted(groups.scale(group, c, opaque_zero), row, c); };
        if constexpr (FLOAT_ZEROS) {
#pragma unroll
            for (int c = 0; c < WORDS; c++)
                pairs[c] =
                    pair_from_floats<ACTIVATION>(scale(c), boosted(groups.offset(group, c, opaque_zero), row, c));
        } else if constexpr (SCALE_TYPE == ACTIVATION) {
            pairs[0] = groups.scales.words[group];
        } else if constexpr (SCALE_TYPE == Type::e4m3 && ACTIVATION == Type::f16) {
            pairs[0] = fp8_to_f16<SCALE_TYPE>({groups.scales.words[group / 2], group % 2 * 16});
        } else {
            pairs[0] = pair_from_floats<ACTIVATION>(scale(0), scale(1));
        }
    }

    DEVICE u32 apply(u32 values, int c) const {
        const u32 pair = pairs[c % WORDS];
        if constexpr (FLOAT_ZEROS) return pair_fma<ACTIVATION>(values, both_halves(pair, 0), both_halves(pair, 1));
        else return pair_multiply<ACTIVATION>(values, both_halves(pair, c));
    }
};

constexpr bool READY_TERMS =
    !FLOAT_ZEROS && (SCALE_TYPE == ACTIVATION || (SCALE_TYPE == Type::e4m3 && ACTIVATION == Type::f16 && HAS_FP8));
// Four lanes have the same channels. Where terms are many and take work, each works out those of OWN_GROUPS adjacent
// groups. Likewise for scales that go on the sums.
constexpr bool SHARE_TERMS = SCALE_WEIGHTS && GROUPS >= (TWO_LEVEL ? 2 : 4) && !READY_TERMS;
constexpr int OWN_GROUPS = (GROUPS + 3) / 4;
constexpr bool SHARE_SCALES =
    SUM_RUNS == 4 && !(SCALE_TYPE == Type::f16 || SCALE_TYPE == Type::bf16 || SCALE_TYPE == Type::f32);

using RunScales = Vector<float, 2>; // by channel

// These are read a step at a time: the registers of later steps may still be in a running wgmma's use.
constexpr bool CODES_ARE_OPERANDS = X_BYTES == 1 && BITS == 8;

// Where groups are not apart, they follow the strip's codes.
struct TileReader {
    DEVICE void start_groups(const qk_packed_weights &, int, int, Groups<GROUPS> &) {}

    template <int COUNT>
    DEVICE void fetch_groups(const qk_packed_weights &, Groups<COUNT> &into, SharedAddress codes_at, int channel, int,
                             int group) {
        into.read(codes_at + CODE_BYTES, channel, group);
    }
};

// A lane's share of one strip, in registers, as it moves along K. The reader is a base because even an empty member
// changes how ptxas allots registers.
struct Strip : Either<GROUPS_APART, ApartReader, TileReader> {
    static constexpr int GROUP_STEPS = TILE_STEPS / GROUPS;
    Codes codes;
    Groups<GROUPS> groups;
    WeightTerms terms, own_terms[OWN_GROUPS];
    Groups<1> own_scales;
    RowFactors row;
    NearSupers second_level;
    SharedAddress codes_at;
    int lane, channel;
    // 0, or lane / WARP, which ptxas cannot fold: a decoder's constants then stay in registers.
    u32 opaque_zero;

    // Reads what holds for the whole row, or for many tiles from this one on.
    DEVICE void start(const qk_packed_weights &weights, int strip, int own_lane, int k_tile) {
        lane = own_lane;
        opaque_zero = ACTIVATION == Type::e4m3 || FOUR_BITS_BY_BYTES || QK_STEP_TILES > 1 ? (u32)lane / WARP : 0;
        channel = lane_channel(strip, lane);
        row = row_factors(weights, channel);
        start_groups(weights, channel, k_tile, groups);
        if constexpr (TILE_GROUPS == 0) groups.read(weights.rows + (i64)strip * GROUP_BYTES, channel);
        else if constexpr (TWO_LEVEL) second_level.read(weights, channel, first_group(weights, k_tile));
#pragma unroll
        for (int c = 0; TWO_LEVEL && TILE_GROUPS == 0 && c < 2; c++)
            groups.looked_up[c] = packed_two_level_scale(weights, groups.scales[c], channel + c, 0);
    }

    template <int COUNT>
    DEVICE void read_groups(const qk_packed_weights &weights, Groups<COUNT> &into, int k_tile, int group) {
        fetch_groups(weights, into, codes_at, channel, k_tile, group);
#pragma unroll
        for (int i = 0; TWO_LEVEL && i < 2 * COUNT; i++)
            into.looked_up[i] = second_level.scale(weights, scale_table_entry(into.scales[i]), i % 2,
                                                   first_group(weights, k_tile) + group + i / 2);
    }

    DEVICE void read_own_terms(const qk_packed_weights &weights, int k_tile) {
        Groups<OWN_GROUPS> own;
        read_groups(weights, own, k_tile, (int)((u32)lane % smaller(GROUPS, 4)) * OWN_GROUPS);
        own.supers = groups.supers;
#pragma unroll
        for (int i = 0; i < OWN_GROUPS; i++) own_terms[i].set(own, i, row, opaque_zero);
    }

    // A double step is the 256 of K that a super covers, so its second tile need not convert those again.
    DEVICE void read(const qk_packed_weights &weights, SharedAddress from, int k_tile, bool is_second = false) {
        const Supers earlier = is_second ? groups.supers : Supers{};
        codes_at = from;
        if constexpr (!CODES_ARE_OPERANDS) codes.read(from, lane);
        if (TWO_LEVEL && TILE_GROUPS > 0 && first_group(weights, k_tile) + GROUPS > second_level.end)
            second_level.read(weights, channel, first_group(weights, k_tile));
        if constexpr (TILE_GROUPS > 0) read_groups(weights, groups, k_tile, 0);
        if constexpr (SHARE_SCALES) read_groups(weights, own_scales, k_tile, lane % 4);
        if (is_second) groups.supers = earlier;
        if constexpr (SHARE_TERMS) read_own_terms(weights, k_tile);
    }

    DEVICE void enter_group(int group) {
        if constexpr (SHARE_TERMS) {
#pragma unroll
            for (int i = 0; i < WeightTerms::WORDS; i++)
                terms.pairs[i] = from_quad(own_terms[group % OWN_GROUPS].pairs[i], group / OWN_GROUPS);
        } else {
            terms.set(groups, group, row);
        }
    }

    // value(code) - zero, for register i.
    DEVICE u32 unscaled(int i, int group) const {
        const CodeField field = codes.field(i);
        const u32 zeros = ZEROS == Zeros::integers ? groups.zero_pair(group) : twice(CONSTANT_ZERO);
        if constexpr (X_BYTES == 1) return decode_to_bytes(field, zeros >> 16 * (i % 2) & 0xff, opaque_zero);
        else if constexpr (is_table(CODE)) return decode_by_table(field, lane);
        else if constexpr (is_small_float(CODE)) return decode_floats < !BIAS_IN_SUMS && !BIAS_IN_SCALES > (field);
        else if constexpr (TWO_BITS_BY_BYTES) return decode_two_bits(field, zeros, i % 2, opaque_zero);
        else if constexpr (FOUR_BITS_BY_BYTES) return decode_four_bits(field, zeros, i % 2, opaque_zero);
        else return decode_integers(field, zeros, i % 2, opaque_zero);
    }

    // Steps are decoded in order.
    DEVICE void decode(int step, u32 (&operand)[4]) {
        if constexpr (CODES_ARE_OPERANDS) codes.read_run<4>(codes_at, lane, 4 * step);
        if (SCALE_WEIGHTS && step % GROUP_STEPS == 0) enter_group(step / GROUP_STEPS);
#pragma unroll
        for (int r = 0; r < 4; r++) {
            operand[r] = unscaled(4 * step + r, step / GROUP_STEPS);
            if constexpr (SCALE_WEIGHTS) operand[r] = terms.apply(operand[r], r % 2);
        }
    }

    DEVICE float shared_scale(int run, int c) const {
        return float_from_bits(from_quad(bits_of(own_scales.scale(0, c)), run));
    }

    // What the sums of a run must be multiplied by.
    DEVICE RunScales run_scales(int run) const {
        if constexpr (SHARE_SCALES) return {{shared_scale(run, 0), shared_scale(run, 1)}};
        else return {{groups.scale(run, 0), groups.scale(run, 1)}};
    }

    // And the final sums.
    DEVICE float row_scale(int c) const {
        const float global = row.global[c] * SUMS_FACTOR;
        if constexpr (BOOSTED) return global * float_from_bits(0x7f000000 - bits_of(row.boost[c]));
        else return TILE_GROUPS > 0 || SCALE_WEIGHTS ? global : global * groups.scale(0, c);
    }
};
