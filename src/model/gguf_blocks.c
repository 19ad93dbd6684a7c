/* Takes GGUF blocks apart, for a slice that cuts through them. Every scale and offset is exact in fp32. */
#include "base/numbers.h"
#include "model/gguf.h"

#include <math.h>

static float half(const uint8_t *bytes) { return (float)qk_load_float(QK_F16, bytes, 0); }

/* `run` low nibbles, then the high nibbles of the same bytes. */
static uint32_t nibble(const uint8_t *bytes, int i, int run) {
    return (uint32_t)bytes[i / (2 * run) * run + i % run] >> (i / run % 2 * 4) & 15;
}

static uint32_t two_bits(const uint8_t *bytes, int i) {
    return (uint32_t)bytes[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3;
}

static uint32_t plane_bit(const uint8_t *bytes, int i) { return (uint32_t)bytes[i % 32] >> (i / 32) & 1; }
static uint32_t stream_bit(const uint8_t *bytes, int i) { return (uint32_t)bytes[i / 8] >> (i % 8) & 1; }

/* Q4_K and Q5_K have eight scales and eight offsets of 6 bits in 12 bytes. */
static qk_gguf_weight with_six_bit_scales(const uint8_t *block, int i, uint32_t code) {
    const uint8_t *bytes = block + 4;
    const int j = i / 32;
    const int scale = j < 4 ? bytes[j] & 63 : (bytes[j + 4] & 15) | bytes[j - 4] >> 6 << 4;
    const int offset = j < 4 ? bytes[j + 4] & 63 : bytes[j + 4] >> 4 | bytes[j] >> 6 << 4;
    return (qk_gguf_weight){code, half(block) * (float)scale, half(block + 2) * (float)offset};
}

static qk_gguf_weight q2_k(const uint8_t *block, int i) {
    const int both = block[i / 16];
    return (qk_gguf_weight){two_bits(block + 16, i), half(block + 80) * (float)(both & 15),
                            half(block + 82) * (float)(both >> 4)};
}

static qk_gguf_weight q3_k(const uint8_t *block, int i) {
    const uint8_t *scales = block + 96;
    const int j = i / 16, scale = (int)nibble(scales, j, 8) + 16 * (scales[8 + j % 4] >> (j / 4 * 2) & 3) - 32;
    return (qk_gguf_weight){two_bits(block + 32, i) | plane_bit(block, i) << 2, half(block + 108) * (float)scale, 0};
}

static qk_gguf_weight q6_k(const uint8_t *block, int i) {
    return (qk_gguf_weight){nibble(block, i, 64) | two_bits(block + 128, i) << 4,
                            half(block + 208) * (float)(int8_t)block[192 + i / 16], 0};
}

static qk_gguf_weight iq4_xs(const uint8_t *block, int i) {
    const int j = i / 32, scale = (int)nibble(block + 4, j, 1) + 16 * (block[2 + j / 4] >> (j % 4 * 2) & 3) - 32;
    return (qk_gguf_weight){nibble(block + 8, i, 16), half(block) * (float)scale, 0};
}

qk_gguf_weight qk_gguf_decode(qk_layout layout, const uint8_t *block, int i) {
    switch (layout) {
    case QK_LAYOUT_GGUF_Q4_1: return (qk_gguf_weight){nibble(block + 4, i, 16), half(block), -half(block + 2)};
    case QK_LAYOUT_GGUF_Q5_0:
        return (qk_gguf_weight){nibble(block + 6, i, 16) | stream_bit(block + 2, i) << 4, half(block), 0};
    case QK_LAYOUT_GGUF_Q5_1:
        return (qk_gguf_weight){nibble(block + 8, i, 16) | stream_bit(block + 4, i) << 4, half(block),
                                -half(block + 2)};
    case QK_LAYOUT_GGUF_Q8_0: return (qk_gguf_weight){block[2 + i], half(block), 0};
    case QK_LAYOUT_GGUF_Q2_K: return q2_k(block, i);
    case QK_LAYOUT_GGUF_Q3_K: return q3_k(block, i);
    case QK_LAYOUT_GGUF_Q4_K: return with_six_bit_scales(block, i, nibble(block + 16, i, 32));
    case QK_LAYOUT_GGUF_Q5_K:
        return with_six_bit_scales(block, i, nibble(block + 48, i, 32) | plane_bit(block + 16, i) << 4);
    case QK_LAYOUT_GGUF_Q6_K: return q6_k(block, i);
    case QK_LAYOUT_GGUF_IQ4_XS: return iq4_xs(block, i);
    case QK_LAYOUT_GGUF_MXFP4:
        return (qk_gguf_weight){nibble(block + 1, i, 16), block[0] == 255 ? NAN : ldexpf(1, block[0] - 127), 0};
    default: return (qk_gguf_weight){nibble(block + 2, i, 16), half(block), 0}; /* Q4_0 and IQ4_NL */
    }
}
