/* Made-up layers, in host memory. */
#ifndef QK_HARNESS_LAYER_H
#define QK_HARNESS_LAYER_H

#include "reference/layouts.h"

typedef enum qk_values {
    QK_VALUES_RANDOM, /* every bit varies, so results are compared within a bound */
    QK_VALUES_EXACT   /* small integers and powers of two: nothing rounds before the output, so results must be equal */
} qk_values;

/* The fields after `values` are those of qk_source. */
typedef struct qk_layer {
    qk_problem problem;
    qk_layout layout;
    qk_values values;
    uint8_t *codes, *scales, *zeros, *super_scales, *super_zeros;
    float *table, *scale_table, *global_scales;
    double scale_offset;
    int64_t part_rows[QK_MAX_GLOBAL_SCALES]; /* all 0 for equal parts */
    int32_t *g_idx;
} qk_layer;

/* Free a layer after a failure too. Each function below that yields one allocates it. */
void qk_layer_free(qk_layer *layer);

/* These point into the layer. */
qk_source qk_layer_source(const qk_layer *layer);
qk_field_view qk_layer_view(const qk_layer *layer, qk_field field);

/* Whether sums over the layer round nothing. NF4's values, and wide codes in fp16 sums, round even in an exact layer.
 */
bool qk_layer_sums_exactly(const qk_layer *layer);

/* All its bytes are 0. */
qk_status qk_layer_blank(const qk_problem *problem, qk_layout layout, qk_layer *layer);
/* Every code and integer zero is as likely as any other, but for the extremes of 8-bit floats, and the bits that a
 * layout does not use are random too. With act-order, spare groups make it a shard: uneven, and with one group empty.
 */
qk_status qk_layer_random(const qk_problem *problem, qk_layout layout, qk_values values, uint64_t seed,
                          qk_layer *layer);
/* The same layer in another layout. */
qk_status qk_layer_convert(const qk_layer *from, qk_layout layout, qk_layer *layer);
/* Rounds a dense [N,K] matrix to the nearest unsigned codes, in QK_LAYOUT_PLAIN. */
qk_status qk_layer_quantise(const qk_problem *problem, const float *dense, qk_layer *layer);

#endif
