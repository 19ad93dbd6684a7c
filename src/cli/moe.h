/* The expert layers that bench and tune time. */
#ifndef QK_CLI_MOE_H
#define QK_CLI_MOE_H

#include "cli/check_session.h"
#include "harness/mixture_bench.h"

enum { QK_MOE_MODELS = 3 };

typedef struct qk_moe_layer {
    const char *name;
    qk_op_desc descs[2]; /* gate and up, and then down */
    qk_layout layout;
    int64_t top_k;
    bool bias;
} qk_moe_layer;

typedef struct qk_moe_workload {
    qk_moe_layer layers[QK_MOE_MODELS];
    int layer_count;
    qk_cli_tokens tokens;
} qk_moe_workload;

/* Whether --suite or --experts asks for expert layers. */
bool qk_moe_is_wanted(const qk_cli *cli);
qk_status qk_moe_read(const qk_cli *cli, qk_moe_workload *workload);

/* Each layer at each number of tokens is made up, routed at random and checked. `bench` is NULL if it was wrong, which
 * has then been reported. */
typedef qk_status (*qk_moe_visitor)(void *user, const qk_moe_layer *layer, int64_t tokens,
                                    const qk_mixture_bench *bench);
/* `every_plan` also compiles the kernels that only other plans than the ops' own would launch. */
qk_status qk_moe_each(qk_cli *cli, const qk_session *session, const qk_moe_workload *workload, bool every_plan,
                      qk_moe_visitor visit, void *user);

qk_status qk_bench_moe(qk_cli *cli);

#endif
