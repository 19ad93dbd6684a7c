/* The layers of a GGUF file, whose tensors each state their own type. */
#include "model/format.h"
#include "model/gguf.h"

#include <stdio.h>

static qk_status configure(qk_settings *settings, qk_stored_layer *layer) {
    (void)settings;
    layer->scheme = qk_scheme_for("gguf", QK_UINT4, QK_WHOLE_ROW, QK_LAYOUT_PLAIN);
    return QK_OK;
}

/* The embeddings are a table to look up, unless they are the head as well. */
static const char *codes_suffix(const qk_tensors *tensors, const qk_tensor *tensor) {
    const int rank = qk_ends_with(tensor->name, "_exps.weight") ? 3 : 2;
    if (!tensor->blocks || !tensor->bytes || tensor->rank != rank) return NULL;
    if (strcmp(tensor->name, "token_embd.weight") == 0 && qk_tensors_find(tensors, "output.weight", "")) return NULL;
    return qk_suffix_if(tensor, ".weight", NULL);
}

/* Phi-3 and GLM keep their gate rows in ffn_up, which is then twice as wide as ffn_down. */
static bool holds_the_gate_too(const qk_tensors *tensors, const qk_stored_layer *layer) {
    char stem[64];
    if (!qk_ends_with(layer->name, ".ffn_up")) return false;
    snprintf(stem, sizeof stem, "%.*s", (int)(strlen(layer->name) - strlen("up")), layer->name);
    const qk_tensor *down = qk_tensors_find(tensors, stem, "down.weight");
    return down && down->rank == 2 && down->shape[1] == layer->tensors[QK_CODES]->shape[0] / 2;
}

static qk_status describe(const qk_tensors *tensors, qk_stored_layer *layer) {
    const qk_tensor *codes = layer->tensors[QK_CODES];
    if (holds_the_gate_too(tensors, layer)) layer->role = QK_ROLE_GATE_UP;
    layer->scheme.name = qk_gguf_type_of(codes->blocks)->name;
    layer->scheme.layout = codes->blocks;
    if (codes->rank == 3) layer->stacked = layer->experts = codes->shape[0];
    const qk_status status = qk_op_desc_set_gguf(&layer->scheme.desc, codes->blocks);
    if (status != QK_OK) return QK_MODEL_FAIL(status, "%s: %s: %s", codes->path, codes->name, qk_last_error());
    return qk_layer_set_shape(layer, codes->shape[codes->rank - 2], codes->shape[codes->rank - 1]);
}

const qk_method qk_method_gguf = {"gguf", configure, codes_suffix, describe, NULL};
