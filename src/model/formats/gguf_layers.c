/* The layers of a GGUF file, whose tensors each state their own type. */
#include "model/format.h"
#include "model/gguf.h"

static qk_status configure(qk_settings *settings, qk_stored_layer *layer) {
    (void)settings;
    layer->scheme = qk_scheme_for("gguf", QK_UINT4, QK_WHOLE_ROW, QK_LAYOUT_PLAIN);
    return QK_OK;
}

/* The embeddings are a table to look up, unless they are the head as well. */
static const char *codes_suffix(const qk_tensors *tensors, const qk_tensor *tensor) {
    if (!tensor->blocks || !tensor->bytes || tensor->rank < 2 || tensor->rank > 3) return NULL;
    if (strcmp(tensor->name, "token_embd.weight") == 0 && qk_tensors_find(tensors, "output.weight", "")) return NULL;
    return qk_suffix_if(tensor, ".weight", NULL);
}

static qk_status describe(const qk_tensors *tensors, qk_stored_layer *layer) {
    const qk_tensor *codes = layer->tensors[QK_CODES];
    (void)tensors;
    layer->scheme.name = qk_gguf_type_of(codes->blocks)->name;
    layer->scheme.layout = codes->blocks;
    if (codes->rank == 3) layer->stacked = layer->experts = codes->shape[0];
    const qk_status status = qk_op_desc_set_gguf(&layer->scheme.desc, codes->blocks);
    if (status != QK_OK) return QK_MODEL_FAIL(status, "%s: %s: %s", codes->path, codes->name, qk_last_error());
    return qk_layer_set_shape(layer, codes->shape[codes->rank - 2], codes->shape[codes->rank - 1]);
}

const qk_method qk_method_gguf = {"gguf", configure, codes_suffix, describe, NULL};
