/* What each checkpoint format provides. A format is one file in formats/, and a row in the table in model.c. */
#ifndef QK_MODEL_FORMAT_H
#define QK_MODEL_FORMAT_H

#include "model/layer.h"
#include "model/patterns.h"

typedef struct qk_method {
    const char *name; /* as quant_method spells it */
    /* Fills in the scheme of a layer that has its name, its role and, from a config alone, its K. It is first called
     * for the name "", to check the settings. */
    qk_status (*configure)(qk_settings *settings, qk_stored_layer *layer);
    /* The end of the tensor's name, if it holds the codes of a layer that the rest names; else NULL. */
    const char *(*codes_suffix)(const qk_tensors *tensors, const qk_tensor *tensor);
    /* Finds and checks the other tensors, but not .bias or .input_scale, from the headers. */
    qk_status (*describe)(const qk_tensors *tensors, qk_stored_layer *layer);
    /* Converts what no qk_layout can hold, in weights that point at the layer's tensors. May be NULL. */
    qk_status (*convert)(const qk_stored_layer *layer, qk_weights *weights);
} qk_method;

extern const qk_method qk_method_awq, qk_method_bitnet, qk_method_bitsandbytes, qk_method_compressed_tensors,
    qk_method_fp8, qk_method_gguf, qk_method_gptq, qk_method_modelopt, qk_method_mxfp4;

/* ---- What formats have in common ---- */

/* With no zeros, and fp32 scales. */
qk_scheme qk_scheme_for(const char *name, qk_type weight, int64_t group_size, qk_layout layout);
qk_scheme qk_scheme_nvfp4(void);
qk_scheme qk_scheme_mxfp4(void);
/* Unsigned codes, with half their range as the zero if they are symmetric. */
void qk_scheme_set_unsigned(qk_scheme *scheme, int64_t bits, bool symmetric);
/* Reads a group size: positive, or -1. Leaves *size alone if it is absent. */
qk_status qk_read_group_size(qk_setting setting, int64_t *size);
/* Reads [rows, columns] into group_channels and group_size. */
qk_status qk_read_block_size(qk_setting setting, qk_op_desc *desc);
/* Marks the layer dense if the list names it. A layer that has its codes is quantised whatever a list says. */
qk_status qk_dense_if_named(qk_settings *settings, qk_setting list, qk_naming naming, qk_stored_layer *layer);
/* The same by parts of names, and also for the head or a router, which most quantisers pass over. */
qk_status qk_skip_listed(qk_settings *settings, qk_setting list, qk_stored_layer *layer);

/* The suffix if the tensor's name ends with it and, unless `dtype` is NULL, it has that type; else NULL. */
const char *qk_suffix_if(const qk_tensor *tensor, const char *suffix, const char *dtype);

/* Codes [N,K] of F8_E4M3, F8_E5M2 or I8, with float scales [R,G]. */
qk_status qk_describe_bytes(qk_stored_layer *layer);
/* Codes U8 [N,K/2], with scales of a byte. A global scale must have been found. */
qk_status qk_describe_fp4(qk_stored_layer *layer);

/* Replaces a slot with one fp32 value. */
qk_status qk_weights_set_scalar(qk_weights *weights, qk_slot slot, double value);

#endif
