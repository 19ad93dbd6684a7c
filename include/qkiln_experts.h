/* Mixtures of experts. An op whose description has `experts` stands for that many weight matrices, E, of one shape
 * and format, in one packed buffer of qk_packed_size bytes. For such an op M counts the rows of all experts together,
 * so qk_op_prepare and qk_workspace_size take tokens * top_k; and a bias is [E,N].
 *
 * Offsets, counts and ids live on the device and the host never reads them, so one captured graph serves any routing.
 * No value of theirs causes an access outside the buffers. The conventions of qkiln.h hold here too. */
#ifndef QKILN_EXPERTS_H
#define QKILN_EXPERTS_H

#include "qkiln.h"

#ifdef __cplusplus
extern "C" {
#endif

#define QK_MAX_EXPERTS 4096

/* ---- Weights ---- */

/* qk_pack, qk_unpack and qk_dequantize for one expert, from 0 to E - 1. `packed` is the buffer of all the experts, and
 * the other tensors are the one expert's. Each has its own table, global scales and g_idx. */
QK_API qk_status qk_pack_expert(qk_op *op, int64_t expert, const qk_source *source, void *packed, qk_stream stream);
QK_API qk_status qk_unpack_expert(qk_op *op, int64_t expert, const void *packed, const qk_source *plain,
                                  qk_stream stream);
QK_API qk_status qk_dequantize_expert(qk_op *op, int64_t expert, const void *packed, qk_type type, void *dense,
                                      qk_stream stream);
/* Bytes from one expert to the next in a packed buffer; 0 for NULL and for an op without experts. A copy of that many
 * bytes moves an expert to another place, or to the buffer of an op that differs only in E. */
QK_API size_t qk_expert_stride(const qk_op *op);

/* ---- Rows that are already grouped by expert ---- */

/* Both launch once for all experts, read no weights of an expert without rows, and leave alone the rows of y that no
 * expert has. The arguments are qk_matmul's. */

/* Expert e has the rows from offsets[e] up to offsets[e + 1] (device, [E + 1]). Offsets are clamped to 0 and M, and an
 * expert whose end is below its start has no rows. If experts' rows then overlap, y's values are unspecified. */
QK_API qk_status qk_matmul_grouped(qk_op *op, const qk_args *args, const int32_t *offsets, qk_stream stream);
/* x is [E,M/E,K] and y likewise, and expert e has the first counts[e] of its M/E rows (device, [E]). Counts are clamped
 * to 0 and M/E. With NULL all rows count, which is a plain batched matmul. */
QK_API qk_status qk_matmul_batched(qk_op *op, const qk_args *args, const int32_t *counts, qk_stream stream);

/* ---- Routing by top-k ids ---- */

#define QK_ROUTING_INT64_IDS 0x1U
/* The router's weight multiplies the expert's input and not its output, as in Llama 4. With 8-bit activations it
 * multiplies their scales, which must be for each token or block. */
#define QK_ROUTING_WEIGHTS_ON_INPUT 0x2U

/* Each token makes top_k choices. A choice whose id names none of the op's experts, such as -1, is skipped, whatever
 * its weight. An id that a token repeats counts each time. */
typedef struct qk_routing {
    size_t size;
    int64_t tokens; /* 0 is a success that launches nothing and writes nothing */
    int64_t top_k;
    const void *ids;     /* device, [tokens,top_k]; int32 unless a flag says otherwise */
    const void *weights; /* device, [tokens,top_k]; or NULL for ones */
    qk_type weight_type; /* QK_F32, QK_F16 or QK_BF16 */
    uint64_t flags;      /* QK_ROUTING_* */
    /* Device, [map_size]: the op's expert for each id, or -1 for one that this rank does not hold. Or NULL. */
    const int32_t *expert_map;
    int64_t map_size;
} qk_routing;

static inline qk_routing qk_routing_for(int64_t tokens, int64_t top_k, const void *ids, const void *weights) {
    qk_routing routing;
    memset(&routing, 0, sizeof routing);
    routing.size = sizeof routing;
    routing.tokens = tokens;
    routing.top_k = top_k;
    routing.ids = ids;
    routing.weights = weights;
    routing.weight_type = QK_F32;
    return routing;
}

/* Bytes of workspace for qk_matmul_routed with up to max_tokens; 0 for arguments that it would refuse. */
QK_API size_t qk_routed_workspace_size(const qk_op *op, int64_t max_tokens, int64_t top_k);
/* One product for each choice: y and the residual are [tokens * top_k,N], in the order of the ids. args.m is the rows
 * of x, either tokens or tokens * top_k. A row of y is the router's weight times the expert's rounded result, plus
 * the residual; for a skipped choice that product is 0. It needs a workspace, and refuses QK_INT32 output. */
QK_API qk_status qk_matmul_routed(qk_op *op, const qk_args *args, const qk_routing *routing, qk_stream stream);

/* ---- A whole layer ---- */

/* y[t] = scalar * sum over j of weights[t,j] * down_e(gate_up_e(x[t])) + residual[t], where e is the expert of
 * ids[t,j]. Each product is rounded to its op's output type. The sum is taken in fp32, in the order of j. */
typedef struct qk_expert_layer_args {
    size_t size;
    const void *x;               /* device, [tokens,K]; its start and its row stride are multiples of 16 bytes */
    const void *gate_up_weights; /* device */
    const void *down_weights;    /* device */
    void *y;                     /* device, [tokens,N] of down's output type; it may be x */
    void *workspace;             /* device; as in qk_args, but never NULL */
    size_t workspace_bytes;
    int64_t x_stride, y_stride; /* as in qk_args */
    const void *gate_up_bias;   /* device, [E,N] of that op; or NULL */
    const void *down_bias;      /* likewise */
    const void *residual;       /* device, of y's type and shape, and it may be y itself; or NULL */
    int64_t residual_stride;    /* QK_AUTO: y_stride */
    double scalar;              /* taken as fp32 */
    uint64_t flags;             /* QK_ARGS_* */
    /* QK_TYPE_DEFAULT: gate_up's activation. If that has 8 bits, QK_F16 or QK_BF16 has the layer quantise x. */
    qk_type x_type;
    /* Device, fp32, as gate_up's x_scales says. Where the layer quantises x, only a scale for the tensor is given. */
    const void *x_scales;
    /* The layer quantises the input of a `down` with 8-bit activations. Device, fp32 [1], for QK_X_SCALES_TENSOR. */
    const void *down_x_scale;
} qk_expert_layer_args;

static inline qk_expert_layer_args qk_expert_layer_args_for(const void *x, const void *gate_up_weights,
                                                            const void *down_weights, void *y, void *workspace,
                                                            size_t workspace_bytes) {
    qk_expert_layer_args args;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.x = x;
    args.gate_up_weights = gate_up_weights;
    args.down_weights = down_weights;
    args.y = y;
    args.workspace = workspace;
    args.workspace_bytes = workspace_bytes;
    args.x_stride = QK_AUTO;
    args.y_stride = QK_AUTO;
    args.residual_stride = QK_AUTO;
    args.scalar = 1;
    return args;
}

/* Bytes of workspace for qk_expert_layer with up to max_tokens; 0 for arguments that it would refuse. */
QK_API size_t qk_expert_layer_workspace_size(const qk_op *gate_up, const qk_op *down, int64_t max_tokens,
                                             int64_t top_k);
/* The ops have one context and one E. gate_up's output has down's K channels, and is of down's activation type, or of
 * QK_F16 or QK_BF16 where that has 8 bits. */
QK_API qk_status qk_expert_layer(qk_op *gate_up, qk_op *down, const qk_expert_layer_args *args,
                                 const qk_routing *routing, qk_stream stream);

/* ---- The layer's stages: qk_group_tokens, qk_matmul_grouped twice, and qk_combine ---- */

/* Sorts the choices by expert, keeping their order within each, and copies each choice's row of x to its place. */
typedef struct qk_group_args {
    size_t size;
    int32_t *offsets; /* device, [E + 1], written: for qk_matmul_grouped, with an M of tokens * top_k */
    int32_t *places;  /* device, [tokens,top_k], written: each choice's row, or -1 if it is skipped */
    const void *x;    /* device, [tokens,K] of the op's activation, aligned as in qk_args; or NULL to copy nothing */
    void *rows;       /* device, [tokens * top_k,K], aligned likewise; those from offsets[E] on are left alone */
    void *workspace;  /* device; as in qk_args, and NULL only where qk_group_workspace_size is 0 */
    size_t workspace_bytes;
    int64_t x_stride, rows_stride; /* QK_AUTO: K, rounded up to 16 bytes */
    const void *x_scales;          /* device, fp32; read only if the op has scales for each token or block */
    void *row_scales;              /* device, fp32; then written, with those of `rows` */
    uint64_t flags;                /* QK_ARGS_* */
} qk_group_args;

static inline qk_group_args qk_group_args_for(int32_t *offsets, int32_t *places, const void *x, void *rows) {
    qk_group_args args;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.offsets = offsets;
    args.places = places;
    args.x = x;
    args.rows = rows;
    args.x_stride = QK_AUTO;
    args.rows_stride = QK_AUTO;
    return args;
}

/* Bytes of workspace for qk_group_tokens with up to max_tokens. Few tokens need none. */
QK_API size_t qk_group_workspace_size(const qk_op *op, int64_t max_tokens, int64_t top_k);
/* `op` is the one that will multiply the rows. */
QK_API qk_status qk_group_tokens(qk_op *op, const qk_group_args *args, const qk_routing *routing, qk_stream stream);

/* y[t] = scalar * sum over j of weights[t,j] * rows[places[t,j]] + residual[t], in fp32 with one rounding. A place
 * outside `rows` is skipped. The routing's ids are not read, nor are weights that went on the input. */
typedef struct qk_combine_args {
    size_t size;
    const void *rows;              /* device, [tokens * top_k,width] of the op's output; the width is that of its y */
    const int32_t *places;         /* device, [tokens,top_k] */
    void *y;                       /* device, [tokens,width] of the same type; must not overlap `rows` */
    int64_t rows_stride, y_stride; /* QK_AUTO: the width. It is quickest when all rows start on 16 bytes */
    const void *residual;          /* device, of y's type and shape, and it may be y itself; or NULL */
    int64_t residual_stride;       /* QK_AUTO: y_stride */
    double scalar;                 /* taken as fp32 */
    uint64_t flags;                /* QK_ARGS_* */
} qk_combine_args;

static inline qk_combine_args qk_combine_args_for(const void *rows, const int32_t *places, void *y) {
    qk_combine_args args;
    memset(&args, 0, sizeof args);
    args.size = sizeof args;
    args.rows = rows;
    args.places = places;
    args.y = y;
    args.rows_stride = QK_AUTO;
    args.y_stride = QK_AUTO;
    args.residual_stride = QK_AUTO;
    args.scalar = 1;
    return args;
}

/* `op` is the one that made the rows. It refuses QK_INT32 output. */
QK_API qk_status qk_combine(qk_op *op, const qk_combine_args *args, const qk_routing *routing, qk_stream stream);

#ifdef __cplusplus
}
#endif
#endif
