/* What each checkpoint format provides. A format is one file, and a row in the table in model.c. */
#ifndef QK_MODEL_FORMAT_H
#define QK_MODEL_FORMAT_H

#include "model/settings.h"

/* What the settings say of every layer. */
typedef struct qk_scheme {
    qk_layout layout;
    int64_t group_size; /* 0 where they do not say */
    bool symmetric;
} qk_scheme;

typedef struct qk_stored_layer {
    char *name;
    qk_op_desc desc; /* only what the checkpoint decides */
    qk_layout layout;
    const qk_tensor *codes, *scales, *zeros, *group_index, *bias; /* the last three may be NULL */
} qk_stored_layer;

typedef struct qk_format {
    const char *method;       /* as quant_method spells it */
    const char *codes_suffix; /* of the tensor that marks a layer as quantised */
    qk_status (*configure)(const qk_settings *settings, qk_scheme *scheme);
    /* From the headers. The layer comes with its name and its codes. */
    qk_status (*describe)(const qk_scheme *scheme, const qk_tensors *tensors, qk_stored_layer *layer);
    /* What only the tensors' values can settle, on a copy of the layer. */
    qk_status (*examine)(const qk_scheme *scheme, qk_stored_layer *layer);
} qk_format;

extern const qk_format qk_format_awq, qk_format_gptq;

/* ---- What GPTQ and AWQ have in common: 4-bit codes in words, with scales [G,N] and words of zeros [G,N/8] ---- */

enum { QK_NIBBLES_IN_WORD = 8 };

/* Reads the width and the group size. */
qk_status qk_grouped_configure(const qk_settings *settings, qk_scheme *scheme);
/* Finds and checks the other tensors. A word of the codes runs along K, or else along N. */
qk_status qk_grouped_describe(const qk_scheme *scheme, const qk_tensors *tensors, bool words_along_k,
                              qk_stored_layer *layer);
/* Drops the zeros for a constant if they are all equal. `zero_of` decodes a channel's zero from its word. */
void qk_grouped_fold_zeros(qk_stored_layer *layer, uint32_t (*zero_of)(qk_layout layout, uint32_t word, int channel));

/* Refuses a tensor of another type or shape. `columns` is 0 for a vector. */
qk_status qk_layer_expect(const qk_stored_layer *layer, const qk_tensor *tensor, const char *dtype, int64_t rows,
                          int64_t columns);

static inline uint32_t qk_tensor_word(const qk_tensor *tensor, int64_t index) {
    uint32_t word = 0;
    memcpy(&word, (const char *)tensor->data + (size_t)index * sizeof word, sizeof word);
    return word;
}

#endif
