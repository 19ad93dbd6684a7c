/* A quantised layer as its checkpoint stores it. */
#ifndef QK_MODEL_LAYER_H
#define QK_MODEL_LAYER_H

#include "model/tensors.h"
#include "model/weights.h"

/* What the settings say of a layer. Its tensors, if we have them, then correct it. */
typedef struct qk_scheme {
    const char *name;
    qk_op_desc desc; /* only what a checkpoint decides */
    qk_layout layout;
    bool dense;               /* the settings leave it unquantised, which counts only where there are no tensors */
    bool group_is_assumed;    /* the settings give no group size */
    bool may_reorder;         /* it may have a g_idx that is not trivial */
    qk_type other_scale_type; /* what its scales may be instead, or 0 */
} qk_scheme;

typedef struct qk_stored_layer {
    char *name;
    qk_scheme scheme;
    qk_role role;
    int64_t expert, experts; /* -1 and 0 unless it is a routed expert */
    int64_t heads, kv_heads; /* of its block; below 1 where they are not known */
    const qk_tensor *tensors[QK_SLOTS], *x_scale;
    const qk_tensor *shape;      /* where a format keeps one, or the like */
    int64_t stacked, stacked_at; /* each tensor holds this many layers, of which it is that one */
    size_t stored_bytes;
} qk_stored_layer;

/* Scales for whole rows or for blocks of rows become fp32, so that no kernel depends on how a file happens to store
 * them. */
static inline bool qk_has_few_scales(const qk_op_desc *desc) {
    return desc->group_size == QK_WHOLE_ROW || desc->group_channels != 1;
}

/* The layer's own part of a tensor; empty where it has none. */
qk_buffer qk_layer_buffer(const qk_stored_layer *layer, qk_slot slot);
/* Its op and layout, with no data. */
qk_weights qk_layer_form(const qk_stored_layer *layer);

/* The tensor named by the layer and the suffix, which then counts as the layer's; or NULL. */
const qk_tensor *qk_layer_claim(qk_stored_layer *layer, const qk_tensors *tensors, const char *suffix);
/* The same into a slot, or an error. */
qk_status qk_layer_require(qk_stored_layer *layer, const qk_tensors *tensors, const char *suffix, qk_slot slot);

/* "FILE: TENSOR is I32 [2, 3], but must be WANTED". */
qk_status qk_tensor_refuse(const qk_tensor *tensor, const char *wanted);
/* Refuses all but a matrix of this type with elements, whose dimensions are then bounded by its file's size. */
qk_status qk_tensor_expect_matrix(const qk_tensor *tensor, const char *dtype);
qk_status qk_tensor_expect_float(const qk_tensor *tensor);
/* Within what an op takes, with a K short enough that any slice of it has few enough groups. */
static inline bool qk_shape_fits(int64_t n, int64_t k) {
    return n >= 1 && k >= 1 && n <= 1 << 30 && k <= 1 << 24 && n * k <= INT64_C(1) << 42;
}
/* Sets N and K, within the limits of an op. The codes must have been found. */
qk_status qk_layer_set_shape(qk_stored_layer *layer, int64_t n, int64_t k);
/* Refuses a tensor of another type or shape, though dimensions of 1 count for nothing. NULL is allowed. */
qk_status qk_layer_expect(const qk_stored_layer *layer, const qk_tensor *tensor, const char *dtype, int64_t rows,
                          int64_t columns);
/* Checks scales of F16, BF16 or F32, and gives the op their type unless it takes them widened to fp32. */
qk_status qk_layer_expect_float_scales(qk_stored_layer *layer, int64_t rows, int64_t columns);

#endif
