/* What the commands that take a MODEL share. */
#ifndef QK_CLI_CHECKPOINT_H
#define QK_CLI_CHECKPOINT_H

#include "cli/cli.h"
#include "problem/problem.h"
#include "qkiln_model.h"

/* Passes on a status of the model library, and makes its message the one that the frame prints. */
static inline qk_status qk_cli_model_status(qk_status status) {
    if (status != QK_OK) qk_set_error("%s", qk_model_last_error());
    return status;
}

#define QK_CLI_CONFIG_ONLY_OPTION                                                                                      \
    { "config-only", 0, NULL, "go by the config, even if the folder has weights" }

/* Opens the first operand. */
qk_status qk_cli_open_model(const qk_cli *cli, qk_model **model);
/* Applies the QK_CLI_KERNEL options to a model's op. Only gate and up rows get the gate, and a bias keeps its type. */
qk_status qk_cli_model_op(const qk_cli *cli, qk_role role, qk_op_desc *desc);

typedef struct qk_cli_model_layer {
    qk_model *model;
    qk_weights *weights;
    const char *name;
    qk_role role;
    qk_op_desc desc;  /* with the model's activation type */
    qk_source source; /* host memory */
    qk_weights_info info;
} qk_cli_model_layer;

// clang-format off
#define QK_CLI_MODEL_LAYER_OPTIONS \
    {"layer", 0, "NAME", "the layer, as inspect --all lists it; may be left out if there is only one"}, \
    {"tp", 0, "N", "take one share of N, as in tensor parallelism"}, \
    {"rank", 0, "R", "which share, from 0 (default: 0)"}, \
    {"fuse", 0, NULL, "fuse it with the layers that share its input: q, k and v, or gate and up"}
// clang-format on

/* Opens the first operand and reads those options. Close the layer after a failure too. */
qk_status qk_cli_open_layer(const qk_cli *cli, qk_cli_model_layer *layer);
void qk_cli_close_layer(qk_cli_model_layer *layer);
/* qk_problem_from_desc, with the layer named in a refusal. */
qk_status qk_cli_layer_problem(const qk_cli_model_layer *layer, qk_problem *problem);

#endif
