/* Made-up layers, in host memory. */
#ifndef QK_HARNESS_LAYER_H
#define QK_HARNESS_LAYER_H

#include "problem/problem.h"

typedef enum qk_values {
    QK_VALUES_RANDOM, /* every bit varies, so results are compared within a bound */
    QK_VALUES_EXACT   /* small integers and powers of two: nothing rounds before the output, so results must be equal */
} qk_values;

typedef struct qk_layer {
    qk_problem problem;
    qk_layout layout;
    qk_values values;
    uint8_t *codes, *scales, *zeros; /* as in qk_source */
} qk_layer;

/* Free a layer after a failure too. Each function below that yields one allocates it. */
void qk_layer_free(qk_layer *layer);

static inline qk_source qk_layer_source(const qk_layer *layer) {
    return qk_source_for(layer->layout, layer->codes, layer->scales, layer->zeros);
}

/* All its bytes are 0. */
qk_status qk_layer_blank(const qk_problem *problem, qk_layout layout, qk_layer *layer);
/* Every code and zero is as likely as any other, and the bits that a layout does not use are random too. */
qk_status qk_layer_random(const qk_problem *problem, qk_layout layout, qk_values values, uint64_t seed,
                          qk_layer *layer);
/* Writes the codes, scales and zeros of a QK_LAYOUT_PLAIN layer in another layout. */
qk_status qk_layer_convert(const qk_layer *plain, qk_layout layout, qk_layer *layer);
/* Rounds a dense [N,K] matrix to the nearest codes, in QK_LAYOUT_PLAIN. */
qk_status qk_layer_quantise(const qk_problem *problem, const float *dense, qk_layer *layer);

#endif
