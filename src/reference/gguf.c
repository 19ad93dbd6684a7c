/* GGUF's blocks. Offsets are in bytes from the start of a block. */
#include "reference/place.h"

static qk_bit_run whole(int offset, int bytes) { return (qk_bit_run){8 * (int64_t)offset, 8 * bytes}; }

/* Elements of `bits` bits fill the lowest free bits of `span` bytes in turn, and then go on to the next `span`. */
static qk_bit_run layered(int offset, int bits, int span, int i) {
    const int layers = 8 / bits, byte = offset + i / (layers * span) * span + i % span;
    return (qk_bit_run){8 * byte + i / span % layers * bits, bits};
}

static qk_place code_place(qk_layout layout, int i) {
    switch (layout) {
    case QK_LAYOUT_GGUF_Q4_1: return (qk_place){.low = layered(4, 4, 16, i)};
    case QK_LAYOUT_GGUF_Q5_0: return (qk_place){layered(6, 4, 16, i), layered(2, 1, 1, i), 0};
    case QK_LAYOUT_GGUF_Q5_1: return (qk_place){layered(8, 4, 16, i), layered(4, 1, 1, i), 0};
    case QK_LAYOUT_GGUF_Q8_0: return (qk_place){.low = whole(2 + i, 1)};
    case QK_LAYOUT_GGUF_Q2_K: return (qk_place){.low = layered(16, 2, 32, i)};
    case QK_LAYOUT_GGUF_Q3_K: return (qk_place){layered(32, 2, 32, i), layered(0, 1, 32, i), 0};
    case QK_LAYOUT_GGUF_Q4_K: return (qk_place){.low = layered(16, 4, 32, i)};
    case QK_LAYOUT_GGUF_Q5_K: return (qk_place){layered(48, 4, 32, i), layered(16, 1, 32, i), 0};
    case QK_LAYOUT_GGUF_Q6_K: return (qk_place){layered(0, 4, 64, i), layered(128, 2, 32, i), 0};
    case QK_LAYOUT_GGUF_IQ4_XS: return (qk_place){.low = layered(8, 4, 16, i)};
    case QK_LAYOUT_GGUF_MXFP4: return (qk_place){.low = layered(1, 4, 16, i)};
    default: return (qk_place){.low = layered(2, 4, 16, i)};
    }
}

/* Q4_K and Q5_K: the first four have a byte each, whose two spare bits complete the nibbles of the last four. */
static qk_place six_bit_place(bool zero, int j) {
    const int own_byte = 8 * (4 + 4 * zero + j % 4);
    if (j < 4) return (qk_place){.low = {own_byte, 6}};
    return (qk_place){{8 * (8 + j) + 4 * zero, 4}, {own_byte + 6, 2}, 0};
}

/* A stored scale of s + 32 is s in two's complement with its top bit inverted. Q4_1 and Q5_1 add their offsets. */
static qk_place group_place(qk_layout layout, bool zero, int j) {
    switch (layout) {
    case QK_LAYOUT_GGUF_Q2_K: return (qk_place){.low = {8 * j + 4 * zero, 4}};
    case QK_LAYOUT_GGUF_Q3_K: return (qk_place){layered(96, 4, 8, j), layered(104, 2, 4, j), 32};
    case QK_LAYOUT_GGUF_Q4_K:
    case QK_LAYOUT_GGUF_Q5_K: return six_bit_place(zero, j);
    case QK_LAYOUT_GGUF_Q6_K: return (qk_place){.low = whole(192 + j, 1)};
    case QK_LAYOUT_GGUF_IQ4_XS: return (qk_place){layered(4, 4, 1, j), layered(2, 2, 1, j), 32};
    case QK_LAYOUT_GGUF_MXFP4: return (qk_place){.low = whole(0, 1)};
    default: return (qk_place){.low = whole(2 * zero, 2), .flip = zero ? 0x8000 : 0};
    }
}

static const struct {
    int bytes, weights, groups, super_scale_offset;
} blocks[] = {
    [QK_LAYOUT_GGUF_Q4_0] = {18, 32, 1, 0},      [QK_LAYOUT_GGUF_Q4_1] = {20, 32, 1, 0},
    [QK_LAYOUT_GGUF_Q5_0] = {22, 32, 1, 0},      [QK_LAYOUT_GGUF_Q5_1] = {24, 32, 1, 0},
    [QK_LAYOUT_GGUF_Q8_0] = {34, 32, 1, 0},      [QK_LAYOUT_GGUF_Q2_K] = {84, 256, 16, 80},
    [QK_LAYOUT_GGUF_Q3_K] = {110, 256, 16, 108}, [QK_LAYOUT_GGUF_Q4_K] = {144, 256, 8, 0},
    [QK_LAYOUT_GGUF_Q5_K] = {176, 256, 8, 0},    [QK_LAYOUT_GGUF_Q6_K] = {210, 256, 16, 208},
    [QK_LAYOUT_GGUF_IQ4_NL] = {18, 32, 1, 0},    [QK_LAYOUT_GGUF_IQ4_XS] = {136, 256, 8, 0},
    [QK_LAYOUT_GGUF_MXFP4] = {17, 32, 1, 0},
};

qk_place qk_gguf_place(const qk_field_view *view, int64_t row, int64_t column) {
    const qk_layout layout = view->layout;
    int64_t block = row * view->shape.columns + column;
    qk_place place = {.low = whole(blocks[layout].super_scale_offset + 2 * (view->field == QK_FIELD_SUPER_ZERO), 2)};
    if (view->field == QK_FIELD_CODE) {
        place = code_place(layout, (int)(column % blocks[layout].weights));
        block /= blocks[layout].weights;
    } else if (view->field == QK_FIELD_SCALE || view->field == QK_FIELD_ZERO) {
        place = group_place(layout, view->field == QK_FIELD_ZERO, (int)(column % blocks[layout].groups));
        block /= blocks[layout].groups;
    }
    place.low.first += 8 * block * blocks[layout].bytes;
    place.high.first += 8 * block * blocks[layout].bytes;
    return place;
}
