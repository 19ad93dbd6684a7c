// One block of a GGUF type, whose fields may sit at any byte. `i` counts weights in it, and `j` groups.
#pragma once
#include "ptx/memory.cuh"

// ggml's numbers.
enum class Ggml : int {
    q4_0 = 2,
    q4_1 = 3,
    q5_0 = 6,
    q5_1 = 7,
    q8_0 = 8,
    q2_k = 10,
    q3_k = 11,
    q4_k = 12,
    q5_k = 13,
    q6_k = 14,
    iq4_nl = 20,
    iq4_xs = 23,
    mxfp4 = 39
};

DEVICE int block_bytes(Ggml type) {
    switch (type) {
    case Ggml::q4_1: return 20;
    case Ggml::q5_0: return 22;
    case Ggml::q5_1: return 24;
    case Ggml::q8_0: return 34;
    case Ggml::q2_k: return 84;
    case Ggml::q3_k: return 110;
    case Ggml::q4_k: return 144;
    case Ggml::q5_k: return 176;
    case Ggml::q6_k: return 210;
    case Ggml::iq4_xs: return 136;
    case Ggml::mxfp4: return 17;
    default: return 18;
    }
}

struct GgufBlock {
    Ggml type;
    const char *bytes;

    DEVICE u32 byte(int at) const { return global_load<u8>(bytes + at); }
    DEVICE u32 half(int at) const { return byte(at) | byte(at + 1) << 8; }

    // Runs of `run` bytes hold one run of fields in their lowest bits, the next run above those, and so on.
    DEVICE u32 planes(int at, int i, int bits, int run) const {
        const int per_byte = 8 / bits;
        return byte(at + i / (per_byte * run) * run + i % run) >> (i / run % per_byte * bits) & ((1U << bits) - 1);
    }

    DEVICE u32 code(int i) const {
        switch (type) {
        case Ggml::q4_1: return planes(4, i, 4, 16);
        case Ggml::q5_0: return planes(6, i, 4, 16) | planes(2, i, 1, 1) << 4;
        case Ggml::q5_1: return planes(8, i, 4, 16) | planes(4, i, 1, 1) << 4;
        case Ggml::q8_0: return byte(2 + i);
        case Ggml::q2_k: return planes(16, i, 2, 32);
        case Ggml::q3_k: return planes(32, i, 2, 32) | planes(0, i, 1, 32) << 2;
        case Ggml::q4_k: return planes(16, i, 4, 32);
        case Ggml::q5_k: return planes(48, i, 4, 32) | planes(16, i, 1, 32) << 4;
        case Ggml::q6_k: return planes(0, i, 4, 64) | planes(128, i, 2, 32) << 4;
        case Ggml::iq4_xs: return planes(8, i, 4, 16);
        case Ggml::mxfp4: return planes(1, i, 4, 16);
        default: return planes(2, i, 4, 16);
        }
    }

    // Q4_K and Q5_K: `which` is 0 for a scale and 1 for an offset.
    DEVICE u32 six_bits(int j, int which) const {
        const u32 early = byte(4 + 4 * which + j % 4);
        return j < 4 ? early & 63 : (byte(8 + j) >> 4 * which & 15) | early >> 6 << 4;
    }

    // Scales that are stored with 32 added become two's complement.
    DEVICE u32 scale(int j) const {
        switch (type) {
        case Ggml::q2_k: return byte(j) & 15;
        case Ggml::q3_k: return (planes(96, j, 4, 8) | planes(104, j, 2, 4) << 4) ^ 32;
        case Ggml::q4_k:
        case Ggml::q5_k: return six_bits(j, 0);
        case Ggml::q6_k: return byte(192 + j);
        case Ggml::iq4_xs: return (planes(4, j, 4, 1) | planes(2, j, 2, 1) << 4) ^ 32;
        case Ggml::mxfp4: return byte(0);
        default: return half(0);
        }
    }

    // Q4_1 and Q5_1 add theirs, and we subtract.
    DEVICE u32 offset(int j) const {
        if (type == Ggml::q4_1 || type == Ggml::q5_1) return half(2) ^ 0x8000;
        return type == Ggml::q2_k ? byte(j) >> 4 : six_bits(j, 1);
    }

    DEVICE u32 super(int which) const {
        const int at = type == Ggml::q2_k ? 80 : type == Ggml::q3_k ? 108 : type == Ggml::q6_k ? 208 : 0;
        return half(at + 2 * which);
    }
};
