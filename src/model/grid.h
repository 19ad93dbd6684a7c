/* The codes, scales or zeros of any layout as a matrix with a row for each output channel, or group of them. */
#ifndef QK_MODEL_GRID_H
#define QK_MODEL_GRID_H

#include "model/weights.h"

typedef enum qk_order { QK_ORDER_STREAM, QK_ORDER_PADDED, QK_ORDER_AWQ, QK_ORDER_HIGH_FIRST } qk_order;

/* A grid is stored as streams of bits, which are its rows or its columns. */
typedef struct qk_grid {
    uint8_t *data;
    size_t bytes;
    int bits;
    qk_order order;
    bool streams_are_rows;
    int64_t stream_stride, word_stride; /* bytes to the next stream, and to a stream's next 32 bits */
} qk_grid;

/* `slot` is QK_CODES, QK_SCALES or QK_ZEROS, and the layout is not GGUF's. `data` is NULL for a form. */
qk_grid qk_grid_of(const qk_weights *weights, qk_slot slot);
/* The same, on new zeroed memory that replaces the slot's. */
qk_status qk_grid_allocate(qk_weights *weights, qk_slot slot, qk_grid *grid);

uint32_t qk_grid_get(const qk_grid *grid, int64_t row, int64_t column);
/* The element must still be 0. */
void qk_grid_set(const qk_grid *grid, int64_t row, int64_t column, uint32_t value);
/* Copies to `row` and column 0 of a grid of the same layout. */
void qk_grid_copy(const qk_grid *to, int64_t row, const qk_grid *from, qk_range rows, qk_range columns);

#endif
