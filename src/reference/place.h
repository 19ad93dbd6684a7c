#ifndef QK_REFERENCE_PLACE_H
#define QK_REFERENCE_PLACE_H

#include "reference/layouts.h"

/* A run of bits, counted from the start of a tensor. */
typedef struct qk_bit_run {
    int64_t first;
    int count;
} qk_bit_run;

/* An element is its low bits, then any high bits, with the bits of `flip` inverted. */
typedef struct qk_place {
    qk_bit_run low, high;
    uint32_t flip;
} qk_place;

qk_place qk_gguf_place(const qk_field_view *view, int64_t row, int64_t column);

#endif
