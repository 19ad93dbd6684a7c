/* AutoAWQ's GEMM layout. */
#include "model/format.h"

static qk_status configure(const qk_settings *settings, qk_scheme *scheme) {
    bool zero_point = true;
    QK_TRY(qk_setting_require(qk_settings_find(settings, "version", "format"), "gemm"));
    QK_TRY(qk_setting_bool(qk_settings_find(settings, "zero_point", NULL), &zero_point));
    scheme->layout = QK_LAYOUT_AWQ;
    scheme->symmetric = !zero_point;
    return qk_grouped_configure(settings, scheme);
}

static qk_status describe(const qk_scheme *scheme, const qk_tensors *tensors, qk_stored_layer *layer) {
    return qk_grouped_describe(scheme, tensors, false, layer);
}

/* Even channels fill the low half of a word, and odd ones the high half. */
static uint32_t zero_of(qk_layout layout, uint32_t word, int channel) {
    (void)layout;
    return word >> (channel % 2 * 16 + channel / 2 * 4) & 15;
}

static qk_status examine(const qk_scheme *scheme, qk_stored_layer *layer) {
    if (scheme->symmetric) qk_grouped_fold_zeros(layer, zero_of);
    return QK_OK;
}

const qk_format qk_format_awq = {"awq", ".qweight", configure, describe, examine};
