/* The GGUF container, and its blocks. */
#ifndef QK_MODEL_GGUF_H
#define QK_MODEL_GGUF_H

#include "model/tensors.h"

/* What we keep of the metadata; 0 where it is absent. */
typedef struct qk_gguf {
    int64_t parts, heads, kv_heads, top_k;
    bool is_gpt_oss;
} qk_gguf;

/* Adds the tensors of a file that outlives them. Their shapes are row-major, so K comes last. */
qk_status qk_gguf_read(const qk_file *file, qk_tensors *tensors, qk_gguf *gguf);

typedef struct qk_gguf_type {
    const char *name;
    int block_weights, block_bytes;
    bool has_layout;
} qk_gguf_type;

static inline bool qk_layout_is_gguf(qk_layout layout) { return layout >= QK_LAYOUT_GGUF_Q4_0; }
/* `layout` is a QK_LAYOUT_GGUF_*. */
const qk_gguf_type *qk_gguf_type_of(qk_layout layout);

/* One weight of a block: value(code) * scale - offset, less the type's constant zero. */
typedef struct qk_gguf_weight {
    uint32_t code;
    float scale, offset;
} qk_gguf_weight;

qk_gguf_weight qk_gguf_decode(qk_layout layout, const uint8_t *block, int i);

#endif
