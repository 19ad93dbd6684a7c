// From a packed strip to matrix operands. Both main loops, and qk_dequantize, decode through this.
#pragma once
#include "layout.cuh"
#include "ptx/arithmetic.cuh"

constexpr Type ACTIVATION = QK_ACTIVATION;

// code - zero, exactly, for a word of eight codes. `zeros` holds a byte for each of the two channels.
// A code set into the mantissa of 1024 (fp16) or of 128 (bf16) adds itself to that number.
DEVICE void decode_word(u32 word, u32 zeros, u32 (&operand)[4]) {
    constexpr u32 BASE = ACTIVATION == Type::f16 ? 0x64006400 : 0x43004300, MINUS_BASE = BASE | 0x80008000;
    const u32 offsets[2] = {pick_bytes(zeros, MINUS_BASE, 0x5050), pick_bytes(zeros, MINUS_BASE, 0x5151)};
    if constexpr (ACTIVATION == Type::f16) {
        // fp16 has room for a code four bits up, as 1024 + 16 * code, and the fma undoes that without a shift.
        constexpr u32 SIXTEENTH = 0x2c002c00, PLUS_960 = 0x63806380;
        const u32 high_offset = pair_add<ACTIVATION>(offsets[1], PLUS_960);
#pragma unroll
        for (int r = 0; r < 4; r += 2) {
            operand[r] = pair_add<ACTIVATION>(and_xor(word >> 4 * r, 0x000f000f, BASE), offsets[0]);
            operand[r + 1] = pair_fma<ACTIVATION>(and_xor(word >> 4 * r, 0x00f000f0, BASE), SIXTEENTH, high_offset);
        }
    } else {
#pragma unroll
        for (int r = 0; r < 4; r++)
            operand[r] = pair_add<ACTIVATION>(and_xor(word >> 4 * r, 0x000f000f, BASE), offsets[r % 2]);
    }
}

// A lane's share of one strip, in registers, as it moves along K.
struct Strip {
    static constexpr int GROUPS = TILE_GROUPS > 0 ? TILE_GROUPS : 1, GROUP_STEPS = TILE_STEPS / GROUPS;
    Vector<u32, 4> codes[2];
    Groups<GROUPS> groups;

    // Reads what holds for the whole row.
    DEVICE void start(const qk_packed_weights &weights, int strip, int lane) {
        if constexpr (TILE_GROUPS == 0)
            groups.read(weights.bytes + (i64)weights.n_tiles * weights.k_tiles * TILE_BYTES + (i64)strip * GROUP_BYTES,
                        lane);
    }

    template <class Address> DEVICE void read(Address from, int lane) {
        codes[0] = load<Vector<u32, 4>>(from + lane * 16);
        codes[1] = load<Vector<u32, 4>>(from + CODE_BYTES / 2 + lane * 16);
        if constexpr (TILE_GROUPS > 0) groups.read(from + CODE_BYTES, lane);
    }

    DEVICE float scale(int step, int channel) const {
        return to_float<SCALE_TYPE>((u16)(groups.scales.at[step / GROUP_STEPS] >> 16 * channel));
    }

    DEVICE void unscaled(int step, u32 (&operand)[4]) const {
        u32 zeros = QK_CONSTANT_ZERO * 0x0101;
        if constexpr (STORED_ZEROS) zeros = groups.zeros.at[step / GROUP_STEPS];
        decode_word(codes[step / 4].at[step % 4], zeros, operand);
    }

    DEVICE void scaled(int step, u32 (&operand)[4]) const {
        unscaled(step, operand);
#pragma unroll
        for (int r = 0; r < 4; r++) operand[r] = pair_multiply<ACTIVATION>(operand[r], scale_pair(step, r % 2));
    }

    // One channel's scale, twice, in the activations' type.
    DEVICE u32 scale_pair(int step, int channel) const {
        if constexpr (SCALE_TYPE == ACTIVATION)
            return pick_bytes(groups.scales.at[step / GROUP_STEPS], 0, channel ? 0x3232 : 0x1010);
        else return pair_from_floats<ACTIVATION>(scale(step, channel), scale(step, channel));
    }
};
