#ifndef QK_MODEL_MODEL_H
#define QK_MODEL_MODEL_H

#include "model/format.h"
#include "model/gguf.h"

typedef struct qk_skipped {
    char *name, *reason;
    qk_stored_layer *layer; /* NULL unless it is quantised and has tensors */
} qk_skipped;

enum { QK_EXPERT_GATE, QK_EXPERT_UP, QK_EXPERT_DOWN, QK_EXPERT_PARTS };

/* A block's routed experts, by the layers of its first. There is no up layer where the gate's has those rows too. */
typedef struct qk_expert_set {
    char *name;
    const qk_stored_layer *parts[QK_EXPERT_PARTS];
    int64_t experts;
} qk_expert_set;

struct qk_model {
    char *path, *type; /* `type` is as for qk_parse_name */
    const qk_method *format;
    qk_type activation;
    bool has_weights;
    qk_tensors tensors;
    qk_gguf gguf;
    qk_stored_layer *layers;
    qk_skipped *skipped;
    qk_expert_set *expert_sets;
    size_t layer_count, skipped_count, expert_set_count;
    qk_gate expert_gate;
    int64_t top_k;
};

/* The steps of opening, for a model that starts as all zeros but its path. */
qk_status qk_model_choose_format(qk_model *model, qk_settings *settings, bool is_gguf);
/* From its tensors if it has weights, else from the config. */
qk_status qk_model_find_layers(qk_model *model, qk_settings *settings);

/* The last step of that, once the layers are sorted. */
qk_status qk_model_find_expert_sets(qk_model *model, const qk_settings *settings);
/* The gate of routed experts' layers with this role. */
qk_gate qk_model_expert_gate(const qk_model *model, qk_role role);
/* Whether two forms describe the same op. */
bool qk_forms_share_an_op(const qk_weights *one, const qk_weights *other);

/* NULL if there is none. */
const qk_stored_layer *qk_model_layer_named(const qk_model *model, const char *name);
qk_status qk_model_layer_at(const qk_model *model, int64_t index, const qk_stored_layer **layer);

/* Even of a layer that no op takes. After a failure too, the caller clears the weights. */
qk_status qk_layer_read(const qk_model *model, const qk_stored_layer *layer, qk_weights *weights);
/* Decodes it into [N,K]. */
qk_status qk_layer_expand(const qk_model *model, const qk_stored_layer *layer, float *dense);
/* Settles what only the values of zeros and g_idx can, in a layer's form. */
qk_status qk_layer_examine(const qk_stored_layer *layer, qk_weights *form);

/* A rank's share of a layer: these rows, one range below another. */
typedef struct qk_share {
    qk_piece pieces[QK_MAX_SIBLINGS];
    int count; /* 0 for no share */
    qk_range columns;
} qk_share;

qk_status qk_check_rank(const qk_rank *rank);
/* The pieces point at `whole`, which is the layer's weights or its form. */
qk_status qk_share_of(const qk_model *model, const qk_stored_layer *layer, const qk_weights *whole, const qk_rank *rank,
                      qk_share *share);
/* The parts of a layer that is stored fused, as if for a single rank. */
qk_status qk_parts_of(const qk_model *model, const qk_stored_layer *layer, const qk_weights *whole, qk_share *parts);
bool qk_share_is_whole(const qk_share *share);

#endif
