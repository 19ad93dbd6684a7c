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

typedef struct qk_cli_model_layer {
    qk_model *model;
    const char *name;
    qk_op_desc desc;
    qk_source source; /* host memory */
    qk_layer_data data;
} qk_cli_model_layer;

#define QK_CLI_LAYER_NAME_OPTION                                                                                       \
    { "layer", 0, "NAME", "the layer, as inspect lists it; may be left out if there is only one" }

/* Opens the first operand and reads --layer. Close its model after a failure too. */
qk_status qk_cli_open_layer(const qk_cli *cli, qk_cli_model_layer *layer);
/* qk_problem_from_desc, with the layer named in a refusal. */
qk_status qk_cli_layer_problem(const qk_cli_model_layer *layer, qk_problem *problem);

#endif
