/* qkiln_model: the quantised linear layers of a checkpoint, in the terms of qkiln.h. Only packing needs a GPU.
 * docs/checkpoints.md lists the formats, and has an example.
 *
 * The files are mapped into memory, so they must not shrink while the model is open. Threads may share a model and
 * weights; only closing or freeing one must be exclusive. */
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
#define QK_MODEL_MAX_GGUF_HEADER_BYTES 500000000
#define QK_MODEL_MAX_GGUF_KEYS 100000
#define QK_MODEL_MAX_TENSORS 1000000 /* and as many layers */
#define QK_MODEL_MAX_DIMENSIONS 8    /* of a tensor */
#define QK_MODEL_MAX_RANKS 1024      /* that share a model */

/* Why this thread's last failed call of this library failed, naming the file. qk_last_error does not see it. Control
 * characters from a file are escaped. */
QK_API const char *qk_model_last_error(void);

/* ---- Models ---- */

typedef struct qk_model qk_model;

/* `path` is a checkpoint's folder, its config.json, or one of its .safetensors or .gguf files. Reads and checks the
 * settings and the headers. In a folder with no weights, the layers are those that the config implies. */
QK_API qk_status qk_model_open(const char *path, qk_model **model);
/* The layers that the config implies, whatever else the folder holds. */
QK_API qk_status qk_model_open_config(const char *path, qk_model **model);
/* Ends the life of every pointer that the model gave out, and of the data of weights read from it. NULL is allowed. */
QK_API void qk_model_close(qk_model *model);

typedef struct qk_model_info {
    size_t size;
    const char *format;         /* such as "gptq", "compressed-tensors" or "gguf" */
    int has_weights;            /* 0: the layers come from the config alone, and cannot be read */
    qk_type activation;         /* QK_BF16 if the config names that type, else QK_F16 */
    int64_t layer_count;        /* quantised layers, ordered by name, with numbers in a name compared by value */
    int64_t skipped_count;      /* other matrices, and parts that a config does not describe */
    int64_t expert_layer_count; /* blocks whose routed experts are all among the quantised layers */
} qk_model_info;

static inline qk_model_info qk_model_info_default(void) {
    qk_model_info info;
    memset(&info, 0, sizeof info);
    info.size = sizeof info;
    return info;
}

QK_API qk_status qk_model_get_info(const qk_model *model, qk_model_info *info);
QK_API qk_status qk_model_skipped(const qk_model *model, int64_t index, const char **name, const char **reason);

/* ---- Layers ---- */

/* What a layer's name says of it, which decides how ranks share it. */
typedef enum qk_role {
    QK_ROLE_OTHER = 0, /* each rank has all of it, as of the next three */
    QK_ROLE_ROUTER = 1,
    QK_ROLE_Q_LATENT = 2,
    QK_ROLE_KV_LATENT = 3,
    QK_ROLE_Q = 4, /* rows, by heads; latent attention's second projections too */
    QK_ROLE_K = 5, /* rows, by key-value heads, which repeat where ranks outnumber them */
    QK_ROLE_V = 6,
    QK_ROLE_QKV = 7,
    QK_ROLE_O = 8,    /* columns, by heads */
    QK_ROLE_GATE = 9, /* rows */
    QK_ROLE_UP = 10,
    QK_ROLE_GATE_UP = 11,             /* the op may have a gate */
    QK_ROLE_GATE_UP_INTERLEAVED = 12, /* the same, with QK_OP_GATE_INTERLEAVED */
    QK_ROLE_DOWN = 13,                /* columns */
    QK_ROLE_HEAD = 14                 /* rows of a vocabulary padded to 64; no rank gets the padding */
} qk_role;

/* What the headers, or the config, say of a layer. */
typedef struct qk_layer_info {
    size_t size;
    const char *name;   /* as in the file, so escape it before printing */
    const char *format; /* such as "gptq", "nvfp4" or "Q4_K" */
    int64_t n, k;
    qk_type weight;
    qk_type scale_type;  /* as an op gets them */
    int64_t group_size;  /* or QK_WHOLE_ROW */
    size_t stored_bytes; /* of all its tensors; from a config alone, of its codes, scales and zeros */
    qk_role role;
    int64_t expert; /* its number among the routed experts, or -1 */
} qk_layer_info;

static inline qk_layer_info qk_layer_info_default(void) {
    qk_layer_info info;
    memset(&info, 0, sizeof info);
    info.size = sizeof info;
    return info;
}

QK_API qk_status qk_model_layer_info(const qk_model *model, int64_t index, qk_layer_info *info);
/* For a skipped part that is a quantised layer whose K or groups no op takes; others give QK_ERR_NOT_FOUND. Decodes its
 * weights into `dense`, which is [N,K] on the host, or NULL to get only `info`. */
QK_API qk_status qk_model_expand_skipped(const qk_model *model, int64_t index, qk_layer_info *info, float *dense);
/* For an unknown name, the message offers the nearest ones. */
QK_API qk_status qk_model_find_layer(const qk_model *model, const char *name, int64_t *index);

#define QK_MAX_SIBLINGS 3
/* The quantised layers that share an input with this one, itself included, in the order to fuse them: q, k, v; or
 * gate, up; or the two latent projections. `indices` has room for QK_MAX_SIBLINGS. */
QK_API qk_status qk_model_siblings(const qk_model *model, int64_t index, int64_t *indices, int *count);

/* One of the GPUs that share a model. With ep_size above 1, routed experts are dealt out whole and not cut. */
typedef struct qk_rank {
    size_t size;
    int64_t tp_rank, tp_size;
    int64_t ep_rank, ep_size;
} qk_rank;

static inline qk_rank qk_rank_for(int64_t tp_rank, int64_t tp_size) {
    qk_rank rank;
    memset(&rank, 0, sizeof rank);
    rank.size = sizeof rank;
    rank.tp_rank = tp_rank;
    rank.tp_size = tp_size;
    rank.ep_size = 1;
    return rank;
}

/* `desc` has the model's activation type, and `layer` is the first that needs it. A failure ends the visits. */
typedef qk_status (*qk_op_visitor)(void *user, const qk_op_desc *desc, qk_role role, const char *layer);
/* Visits each different op that qk_model_read_layer and fusing siblings can give on any rank. Where a config cannot
 * tell, it visits each possibility. With weights it reads their zeros and g_idx. Routed experts' ops are visited a
 * second time with a rank's number of `experts`, and gate and up rows then have their gate. */
QK_API qk_status qk_model_each_op(const qk_model *model, int64_t tp_size, int64_t ep_size, qk_op_visitor visit,
                                  void *user);

/* ---- Weights ---- */

/* A layer, or a slice or a fusion of layers, in host memory. */
typedef struct qk_weights qk_weights;

/* A rank's share of a layer, or all of it for NULL. *weights is NULL where the rank has no share, as of another rank's
 * expert. Of a layer cut by columns, only rank 0 has the bias. */
QK_API qk_status qk_model_read_layer(const qk_model *model, int64_t index, const qk_rank *rank, qk_weights **weights);
/* Copies any rows, and any multiple of 8 columns. The bias goes with column 0. */
QK_API qk_status qk_weights_slice(const qk_weights *whole, int64_t first_row, int64_t rows, int64_t first_column,
                                  int64_t columns, qk_weights **slice);
/* Copies the parts' rows in turn. QK_ERR_UNSUPPORTED if their formats or g_idx differ: then run them apart. */
QK_API qk_status qk_weights_fuse(const qk_weights *const *parts, int count, qk_weights **fused);
/* NULL is allowed. */
QK_API void qk_weights_free(qk_weights *weights);

typedef struct qk_weights_info {
    size_t size;
    const void *bias; /* host, [N], of the description's bias_type; or NULL */
    size_t bias_bytes;
    double x_scale;       /* the checkpoint's static scale for 8-bit activations, the largest if fused; or 0 */
    size_t scratch_bytes; /* for qk_weights_pack */
} qk_weights_info;

static inline qk_weights_info qk_weights_info_default(void) {
    qk_weights_info info;
    memset(&info, 0, sizeof info);
    info.size = sizeof info;
    return info;
}

/* Fills in structs that were made by their inline functions; any may be NULL. In `desc` it sets what the checkpoint
 * decides, and leaves activation, output, backend, x_scales, gate, and the flags other than QK_OP_ACT_ORDER. The
 * source's pointers are HOST memory, and may be unaligned. */
QK_API qk_status qk_weights_describe(const qk_weights *weights, qk_op_desc *desc, qk_source *source,
                                     qk_weights_info *info);

/* Uploads and packs, on the stream, for an op that was made from these weights' description. `packed` is as for
 * qk_pack. `bias` (device, bias_bytes) may be NULL to leave it out. `scratch` (device, scratch_bytes, 16-byte aligned)
 * is free for other work of the same stream, and the weights may be freed, once this returns. */
QK_API qk_status qk_weights_pack(const qk_weights *weights, qk_op *op, void *packed, void *bias, void *scratch,
                                 qk_stream stream);

/* ---- Expert layers, for qkiln_experts.h ---- */

/* A block's routed experts. Each expert's matrices are also among the model's layers. */
typedef struct qk_expert_layer_info {
    size_t size;
    const char *name;      /* what their names start with, such as "model.layers.0.mlp.experts" */
    int64_t experts;       /* of all ranks */
    int64_t top_k;         /* 0 where the checkpoint does not say */
    int64_t hidden, width; /* channels of a token, and between an expert's two products */
    /* For the op of gate and up rows. It is QK_GATE_NONE for an activation that qkiln lacks, and QK_GATE_SILU where
     * the checkpoint names none. */
    qk_gate gate;
    uint64_t gate_flags; /* QK_OP_GATE_INTERLEAVED or 0 */
} qk_expert_layer_info;

static inline qk_expert_layer_info qk_expert_layer_info_default(void) {
    qk_expert_layer_info info;
    memset(&info, 0, sizeof info);
    info.size = sizeof info;
    return info;
}

/* `index` is below expert_layer_count. */
QK_API qk_status qk_model_expert_layer_info(const qk_model *model, int64_t index, qk_expert_layer_info *info);
/* A rank's share of one expert, or all of it for NULL: its gate and up rows, fused, and its down rows. Both are NULL
 * for another rank's expert. All experts give the same two descriptions, or else QK_ERR_UNSUPPORTED. */
QK_API qk_status qk_model_read_expert(const qk_model *model, int64_t index, int64_t expert, const qk_rank *rank,
                                      qk_weights **gate_up, qk_weights **down);
/* qk_weights_pack into one of an op's experts. `packed` and `bias` are the buffers of all of them. */
QK_API qk_status qk_weights_pack_expert(const qk_weights *weights, qk_op *op, int64_t expert, void *packed, void *bias,
                                        void *scratch, qk_stream stream);

#ifdef __cplusplus
}
#endif
#endif
