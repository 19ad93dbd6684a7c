/* gpt-oss, whose experts lie stacked in one tensor, under Hugging Face's names or OpenAI's. */
#include "model/format.h"

enum { BLOCK_WEIGHTS = 32, BLOCK_BYTES = 16 };

static qk_status configure(qk_settings *settings, qk_stored_layer *layer) {
    layer->scheme = qk_scheme_mxfp4();
    QK_TRY(qk_skip_listed(settings, qk_settings_find(settings, "modules_to_not_convert", NULL), layer));
    layer->scheme.dense |= layer->expert < 0;
    return QK_OK;
}

static const char *codes_suffix(const qk_tensors *tensors, const qk_tensor *tensor) {
    (void)tensors;
    return qk_ends_with(tensor->name, "_blocks") ? "_blocks" : qk_suffix_if(tensor, "_weight.blocks", NULL);
}

static qk_status describe(const qk_tensors *tensors, qk_stored_layer *layer) {
    const qk_tensor *codes = layer->tensors[QK_CODES];
    if (!qk_tensor_is(codes, "U8") || codes->rank != 4 || codes->shape[3] != BLOCK_BYTES || !codes->bytes)
        return qk_tensor_refuse(codes, "U8 [experts, N, K/32, 16]");
    layer->stacked = layer->experts = codes->shape[0];
    layer->tensors[QK_BIAS] = qk_layer_claim(layer, tensors, "_bias");
    QK_TRY(qk_layer_set_shape(layer, codes->shape[1], codes->shape[2] * BLOCK_WEIGHTS));
    QK_TRY(qk_layer_require(layer, tensors, qk_ends_with(codes->name, "_blocks") ? "_scales" : "_weight.scales",
                            QK_SCALES));
    return qk_layer_expect(layer, layer->tensors[QK_SCALES], "U8", codes->shape[1], codes->shape[2]);
}

const qk_method qk_method_mxfp4 = {"mxfp4", configure, codes_suffix, describe, NULL};
