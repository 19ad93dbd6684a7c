/* Tokens that are routed through one bank, as by qk_matmul_routed, or through two, as by qk_expert_layer.
 *
 * A check runs the stages one by one, and judges each by the inputs that it really got, so no bound has to carry the
 * errors of another. The whole call must then give the same bits. */
#ifndef QK_HARNESS_MIXTURE_H
#define QK_HARNESS_MIXTURE_H

#include "harness/bank.h"

typedef struct qk_mixture_desc {
    const qk_bank *first, *second; /* they must outlive the mixture; `second` may be NULL */
    int64_t tokens, top_k;
    uint64_t routing_flags, args_flags;
    qk_type weight_type; /* of the router's weights; 0 for none */
    const int32_t *map;  /* host; or NULL */
    int64_t map_size;
    bool awkward;           /* with a scalar, a residual, and gaps between rows */
    bool x_for_each_choice; /* one bank only */
    uint64_t seed;
} qk_mixture_desc;

/* Stages that the ops do not need are left out. */
typedef enum qk_stage { QK_STAGE_GROUP, QK_STAGE_FIRST, QK_STAGE_SECOND, QK_STAGE_COMBINE, QK_STAGES } qk_stage;

typedef struct qk_mixture {
    qk_mixture_desc desc;
    const qk_gpu *gpu;
    qk_routing host, device;                 /* the same routing */
    int32_t *offsets, *places, *row_experts; /* host: what grouping it must give */
    double product_scalar, sum_scalar;
    /* In the order of their use. `codes` are those of 8-bit activations. */
    qk_matrix ids, weights, map, x, x_codes, x_scales, found_offsets, found_places, rows, row_scales, hidden,
        hidden_codes, hidden_scales, results, residual, staged_y, y;
    qk_guarded workspace;
} qk_mixture;

/* It starts with a random routing. Free it after a failure too. */
qk_status qk_mixture_create(const qk_mixture_desc *desc, qk_mixture *mixture);
void qk_mixture_free(qk_mixture *mixture);

/* New ids [tokens,top_k] in the same device memory. A choice that is skipped gets a weight of NaN. */
qk_status qk_mixture_route(qk_mixture *mixture, const int64_t *ids);
/* Each token picks different ids, as long as there are enough, and all are as likely. */
qk_status qk_mixture_route_randomly(qk_mixture *mixture, uint64_t seed);

/* Packed buffers in place of the banks' own, and a plan in place of the op's. Any may be NULL. */
typedef struct qk_stand_ins {
    const void *weights[2];
    const qk_plan *plan; /* for a stage alone */
} qk_stand_ins;

/* These only launch. A stage includes the quantising of its input. */
qk_status qk_mixture_launch(const qk_mixture *mixture, const qk_stand_ins *with);
qk_status qk_mixture_launch_stage(const qk_mixture *mixture, qk_stage stage, const qk_stand_ins *with);

/* The earlier stages must have run. `plan` may be NULL. */
qk_status qk_mixture_check_stage(const qk_mixture *mixture, qk_stage stage, const qk_plan *plan, qk_verdict *verdict);
/* Every stage, and then the whole call, or if there is one a graph that holds it. */
qk_status qk_mixture_check(const qk_mixture *mixture, CUgraphExec graph, qk_verdict *verdict);

/* For mixture_judge.c. */
qk_operands qk_mixture_operands(const qk_mixture *mixture, qk_stage stage);
static inline const qk_matrix *qk_mixture_input(const qk_mixture *mixture) {
    return mixture->x_codes.buffer.data ? &mixture->x_codes : &mixture->x;
}
/* The routing by which rows are combined: with one bank, each choice is a token. */
qk_routing qk_mixture_summing(const qk_mixture *mixture, const qk_routing *routing);

#endif
