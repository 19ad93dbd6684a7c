/* qkiln_model: the quantised linear layers of a checkpoint, in the terms of qkiln.h. It needs no GPU.
 *
 * It reads 4-bit GPTQ and AWQ GEMM from safetensors, single or sharded. The files are mapped into memory, so they
 * must not shrink while the model is open. Threads may share a model; only closing it must be exclusive.
 *
 *     qk_op_desc desc = qk_op_desc_for(0, 0, QK_UINT4, QK_F16);
 *     qk_source source = qk_source_for(QK_LAYOUT_PLAIN, NULL, NULL, NULL);
 *     qk_layer_data data = qk_layer_data_default();
 *     qk_model_open("./model", &model);
 *     qk_model_find_layer(model, "model.layers.0.mlp.down_proj", &index);
 *     qk_model_read_layer(model, index, &desc, &source, &data);
 *
 * Then create an op from `desc`, copy the source's tensors to the device, and pack them. */
#ifndef QKILN_MODEL_H
#define QKILN_MODEL_H

#include "qkiln.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Limits, far above any real model's. Past one, qk_model_open fails with QK_ERR_UNSUPPORTED. */
#define QK_MODEL_MAX_JSON_BYTES 100000000 /* of a config, an index or a safetensors header */
#define QK_MODEL_MAX_JSON_VALUES 4000000  /* in one of those */
#define QK_MODEL_MAX_JSON_DEPTH 64
#define QK_MODEL_MAX_TENSORS 1000000
#define QK_MODEL_MAX_RANK 8

typedef struct qk_model qk_model;

/* Why this thread's last failed qk_model_ call failed, naming the file. This library keeps its own message:
 * qk_last_error does not see it. Control characters from a file are escaped. */
QK_API const char *qk_model_last_error(void);

/* `path` is a checkpoint's folder, its config.json, or one of its .safetensors files. Reads and checks the settings
 * and the headers, but no tensor. */
QK_API qk_status qk_model_open(const char *path, qk_model **model);
/* Ends the life of every pointer that the model gave out. NULL is allowed. */
QK_API void qk_model_close(qk_model *model);
/* "gptq" or "awq"; NULL for NULL. */
QK_API const char *qk_model_format(const qk_model *model);

/* Quantised layers only, ordered by name, with numbers in a name compared by value. 0 for NULL. */
QK_API int64_t qk_model_layer_count(const qk_model *model);
/* For an unknown name, the message offers the nearest ones. */
QK_API qk_status qk_model_find_layer(const qk_model *model, const char *name, int64_t *index);

/* What the headers say of a layer. */
typedef struct qk_layer_info {
    size_t size;
    const char *name; /* as in the file, so escape it before printing */
    int64_t n, k;
    qk_type weight;
    qk_type scale_type;
    int64_t group_size;  /* or QK_WHOLE_ROW */
    size_t stored_bytes; /* of all its tensors */
} qk_layer_info;

static inline qk_layer_info qk_layer_info_default(void) {
    qk_layer_info info;
    memset(&info, 0, sizeof info);
    info.size = sizeof info;
    return info;
}

QK_API qk_status qk_model_layer_info(const qk_model *model, int64_t index, qk_layer_info *info);

/* What it takes, besides a qk_source, to copy a layer to the device. */
typedef struct qk_layer_data {
    size_t size;
    size_t codes_bytes, scales_bytes, zeros_bytes; /* 0 where the source's pointer is NULL */
    const void *bias;                              /* [N], of the description's bias_type; or NULL */
    size_t bias_bytes;
} qk_layer_data;

static inline qk_layer_data qk_layer_data_default(void) {
    qk_layer_data data;
    memset(&data, 0, sizeof data);
    data.size = sizeof data;
    return data;
}

/* Fills in three structs that were made by their inline functions. In `desc` it sets what the checkpoint decides, and
 * leaves activation, output, backend and flags. The source's pointers and the bias are HOST memory, and may be
 * unaligned.
 *
 * It reads the layer's zeros and g_idx. Zeros that are all equal, in a model whose settings say symmetric, become
 * QK_ZEROS_CONSTANT. A g_idx that reorders K is refused. */
QK_API qk_status qk_model_read_layer(const qk_model *model, int64_t index, qk_op_desc *desc, qk_source *source,
                                     qk_layer_data *data);

#ifdef __cplusplus
}
#endif
#endif
