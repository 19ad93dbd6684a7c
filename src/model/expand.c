/* Decodes, on the host, a layer that no op takes. Such a layer never has GGUF's blocks or two-level scales. */
#include "model/grid.h"
#include "model/model.h"

#include <math.h>

static double small_float(uint32_t bits, int exponent_bits, int mantissa_bits) {
    const int exponent = (int)(bits >> mantissa_bits) % (1 << exponent_bits);
    const uint32_t one = 1U << mantissa_bits, mantissa = bits % one + (exponent ? one : 0);
    const double magnitude =
        ldexp(mantissa, (exponent ? exponent : 1) + 1 - (1 << (exponent_bits - 1)) - mantissa_bits);
    return bits >> (exponent_bits + mantissa_bits) ? -magnitude : magnitude;
}

/* Of a code, a zero or a scale. */
static double value_of(const qk_weights *weights, qk_type type, uint32_t bits) {
    if (qk_type_is_wide_float(type)) return qk_load_float(type, &bits, 0);
    const uint32_t count = 1U << qk_type_bits(type);
    bits %= count;
    switch (type) {
    case QK_TERNARY: return bits - 1.0;
    case QK_LUT4: return qk_load_float(QK_F32, weights->buffers[QK_TABLE].data, bits);
    case QK_E8M0: return bits == 255 ? NAN : ldexp(1, (int)bits - 127);
    case QK_E4M3: return bits % 128 == 127 ? NAN : small_float(bits, 4, 3);
    case QK_E5M2: return qk_load_float(QK_F16, &(uint16_t){(uint16_t)(bits << 8)}, 0);
    case QK_E2M1: return small_float(bits, 2, 1);
    default: return qk_type_is_signed(type) && bits >= count / 2 ? (double)bits - count : bits;
    }
}

static void expand(const qk_weights *weights, float *dense) {
    const qk_op_desc *desc = &weights->desc;
    const qk_grid codes = qk_grid_of(weights, QK_CODES), scales = qk_grid_of(weights, QK_SCALES),
                  zeros = qk_grid_of(weights, QK_ZEROS);
    const int32_t *g_idx = weights->buffers[QK_G_IDX].data;
    const double global = desc->global_scales ? qk_load_float(QK_F32, weights->buffers[QK_GLOBAL_SCALES].data, 0) : 1;
    /* In these a row may start inside a byte. */
    const bool is_flat = weights->layout == QK_LAYOUT_BITSANDBYTES || weights->layout == QK_LAYOUT_ROWS;
    const int64_t size = desc->group_size == QK_WHOLE_ROW ? desc->k : desc->group_size;
    for (int64_t n = 0; n < desc->n; n++)
        for (int64_t k = 0; k < desc->k; k++) {
            const int64_t row = desc->group_channels == QK_ALL_CHANNELS ? 0 : n / desc->group_channels;
            const int64_t group = g_idx ? g_idx[k] : k / size;
            const uint32_t code = is_flat ? qk_grid_get(&codes, 0, n * desc->k + k) : qk_grid_get(&codes, n, k);
            double zero = desc->zero;
            if (desc->zeros == QK_ZEROS_INT)
                zero = value_of(weights, desc->weight,
                                qk_grid_get(&zeros, row, group) + (weights->layout == QK_LAYOUT_GPTQ));
            const double scale = value_of(weights, desc->scale_type, qk_grid_get(&scales, row, group));
            *dense++ = (float)((value_of(weights, desc->weight, code) - zero) * scale * global);
        }
}

qk_status qk_layer_expand(const qk_model *model, const qk_stored_layer *layer, float *dense) {
    qk_weights weights;
    const qk_status status = qk_layer_read(model, layer, &weights);
    if (status == QK_OK) expand(&weights, dense);
    qk_weights_clear(&weights);
    return status;
}
