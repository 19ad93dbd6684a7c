/* A layer's tensors in host memory. */
#ifndef QK_MODEL_WEIGHTS_H
#define QK_MODEL_WEIGHTS_H

#include "base/integers.h"
#include "base/numbers.h"
#include "model/failure.h"

/* Those before QK_BIAS go to the device for packing. */
typedef enum qk_slot {
    QK_CODES,
    QK_SCALES,
    QK_ZEROS,
    QK_TABLE,
    QK_SUPER_SCALES,
    QK_SCALE_TABLE,
    QK_GLOBAL_SCALES,
    QK_BIAS,
    QK_G_IDX, /* always owned, so aligned */
    QK_SLOTS
} qk_slot;

typedef struct qk_buffer {
    const void *data;
    size_t bytes;
    void *owned; /* `data`, or NULL where that is another's */
} qk_buffer;

/* With no buffers it is a form: enough to work out the ops of its slices and fusions. */
struct qk_weights {
    qk_op_desc desc;
    qk_layout layout;
    int64_t part_rows[QK_MAX_GLOBAL_SCALES];
    qk_buffer buffers[QK_SLOTS];
    double scale_offset, x_scale;
};

/* Puts zeroed memory in a slot, in place of what it had. NULL for want of memory. */
void *qk_weights_allocate(qk_weights *weights, qk_slot slot, size_t bytes);
void qk_weights_drop(qk_weights *weights, qk_slot slot);
/* Frees what the slots own. */
void qk_weights_clear(qk_weights *weights);

/* `tensors` has a pointer for each slot before QK_BIAS. */
void qk_weights_fill_source(const qk_weights *weights, const void *const *tensors, qk_source *source);
/* Where a slot lies in the device's scratch memory. */
size_t qk_weights_scratch_offset(const qk_weights *weights, qk_slot slot);

static inline int64_t qk_desc_groups(const qk_op_desc *desc) {
    if (desc->group_count != QK_AUTO) return desc->group_count;
    return desc->group_size == QK_WHOLE_ROW ? 1 : qk_ceil_div(desc->k, desc->group_size);
}

static inline int64_t qk_desc_scale_rows(const qk_op_desc *desc) {
    return desc->group_channels == QK_ALL_CHANNELS ? 1 : qk_ceil_div(desc->n, desc->group_channels);
}

enum { QK_SCALES_IN_SUPER_SCALE = 256 };

/* The scale with a flat index, in bitsandbytes' way: of QK_F32, or of QK_LUT8 with `run` to a super scale. */
float qk_weights_flat_scale(const qk_weights *weights, int64_t index, int64_t run);

/* ---- Slices and fusions ---- */

typedef struct qk_range {
    int64_t first, count;
} qk_range;

typedef struct qk_piece {
    const qk_weights *from;
    qk_range rows;
} qk_piece;

/* How many of its rows have one of its source's global scales. */
int64_t qk_piece_rows_in_part(const qk_piece *piece, int64_t part);
/* The form that the same columns of these pieces make, one below another. It reads no buffer, so warm-up and loading
 * agree on every op. */
qk_status qk_join_form(const qk_piece *pieces, int count, qk_range columns, qk_weights *form);
/* The same with the data, all of which the result owns. */
qk_status qk_join(const qk_piece *pieces, int count, qk_range columns, qk_weights **joined);

#endif
