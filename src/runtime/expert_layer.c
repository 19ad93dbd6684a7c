/* Calls that group tokens, multiply them and combine the results, with all that lies between in the workspace. */
#include "base/integers.h"
#include "base/numbers.h"
#include "runtime/args.h"
#include "runtime/matmul.h"
#include "runtime/quantize_x.h"
#include "runtime/routing.h"

#include <inttypes.h>

/* ---- The workspace ---- */

/* Hands out the regions of a workspace. With no start it only counts. */
typedef struct carving {
    char *start;
    size_t bytes;
} carving;

/* Regions keep the start's alignment, up to that of a line of L2. */
static void *carve(carving *from, int64_t bytes) {
    char *region = from->start && bytes ? from->start + from->bytes : NULL;
    from->bytes += (size_t)qk_round_up(bytes, 128);
    return region;
}

/* Rows that start on 16 bytes. */
typedef struct matrix {
    void *data;
    int64_t stride;
    void *scales;
} matrix;

static matrix carve_matrix(carving *from, int64_t rows, int64_t columns, qk_type type) {
    const int64_t element = (int64_t)qk_type_bytes(type), stride = qk_round_up(columns, 16 / element);
    return (matrix){carve(from, rows * stride * element), stride, NULL};
}

static matrix carve_input(carving *from, const qk_op *op, int64_t rows) {
    matrix input = carve_matrix(from, rows, op->problem.k, op->problem.activation);
    input.scales = carve(from, rows * qk_row_scale_count(op) * (int64_t)sizeof(float));
    return input;
}

static matrix carve_output(carving *from, const qk_op *op, int64_t rows) {
    return carve_matrix(from, rows, qk_output_width(&op->problem), op->problem.output);
}

/* A region is NULL where the ops have no use for it. */
typedef struct regions {
    int32_t *offsets, *places;
    matrix quantised_x, rows, first_output, quantised_hidden, second_output;
    void *scratch; /* for one stage at a time */
    size_t scratch_bytes, bytes;
} regions;

/* `second` is NULL for a single product. */
static regions lay_out(const qk_op *first, const qk_op *second, int64_t tokens, int64_t top_k, void *workspace) {
    const int64_t choices = tokens * top_k;
    carving from = {workspace, 0};
    regions at = {0};
    at.offsets = carve(&from, (first->problem.experts + 1) * (int64_t)sizeof(int32_t));
    at.places = carve(&from, choices * (int64_t)sizeof(int32_t));
    if (second && first->quantize_x) at.quantised_x = carve_input(&from, first, tokens);
    at.rows = carve_input(&from, first, choices);
    at.first_output = carve_output(&from, first, choices);
    if (second && second->quantize_x) at.quantised_hidden = carve_input(&from, second, choices);
    if (second) at.second_output = carve_output(&from, second, choices);
    const size_t products =
        (size_t)qk_max((int64_t)qk_workspace_size(first, choices), (int64_t)qk_workspace_size(second, choices));
    at.scratch_bytes = (size_t)qk_max((int64_t)products, (int64_t)qk_group_workspace_size(first, tokens, top_k));
    at.scratch = carve(&from, (int64_t)at.scratch_bytes);
    at.bytes = from.bytes;
    return at;
}

/* The limit is far more than any card holds, and far from overflow. */
static qk_status check_routable(const qk_op *op, int64_t tokens, int64_t top_k) {
    QK_TRY(qk_require_experts(op));
    QK_TRY(qk_check_choices(tokens, top_k));
    if (op->problem.output == QK_INT32)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "output int32 cannot take a router's weights: use output f32");
    if (tokens * top_k * (op->problem.n + op->packing.k) <= INT64_C(1) << 48) return QK_OK;
    return QK_FAIL(QK_ERR_OVERFLOW, "tokens %" PRId64 " times top_k %" PRId64 " need too large a workspace", tokens,
                   top_k);
}

static qk_status carve_workspace(const qk_op *first, const qk_op *second, const qk_routing *routing, void *workspace,
                                 size_t bytes, regions *at) {
    *at = lay_out(first, second, routing->tokens, routing->top_k, workspace);
    return qk_check_workspace(workspace, bytes, at->bytes, routing->tokens);
}

/* ---- The stages ---- */

static qk_status load_grouping(const qk_op *op, const regions *at, const matrix *x, const qk_routing *routing,
                               int64_t row_choices, uint64_t flags, qk_grouping *grouping) {
    qk_group_args args = qk_group_args_for(at->offsets, at->places, x->data, at->rows.data);
    QK_TRY(qk_check_pointer("x", x->data, 16));
    if (x->scales && !op->problem.x_scales)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "x_scales is %p, but the op was made with QK_X_SCALES_NONE", x->scales);
    args.workspace = at->scratch;
    args.workspace_bytes = at->scratch_bytes;
    args.x_stride = x->stride;
    args.x_scales = x->scales;
    args.row_scales = at->rows.scales;
    args.flags = flags;
    return qk_grouping_load(op, args, routing, row_choices, grouping);
}

/* `args` has all but the matrices and the workspace. Its x_scales count only where the rows have none. */
static qk_status load_product(qk_op *op, const regions *at, const matrix *x, const matrix *y, qk_args args,
                              qk_product *product) {
    args.x = x->data;
    args.x_stride = x->stride;
    if (x->scales) args.x_scales = x->scales;
    args.y = y->data;
    args.y_stride = y->stride;
    args.residual = NULL;
    args.workspace = at->scratch;
    args.workspace_bytes = at->scratch_bytes;
    QK_TRY(qk_product_read_grouped(op, &args, at->offsets, product));
    return qk_product_load(product, NULL);
}

static qk_combine_args combine_args_of(const regions *at, const matrix *rows, void *y, int64_t y_stride,
                                       const void *residual, int64_t residual_stride) {
    qk_combine_args args = qk_combine_args_for(rows->data, at->places, y);
    args.rows_stride = rows->stride;
    args.y_stride = y_stride;
    args.residual = residual;
    args.residual_stride = residual_stride;
    return args;
}

/* ---- One product ---- */

size_t qk_routed_workspace_size(const qk_op *op, int64_t max_tokens, int64_t top_k) {
    if (check_routable(op, max_tokens, top_k) != QK_OK || max_tokens == 0) return 0;
    return lay_out(op, NULL, max_tokens, top_k, NULL).bytes;
}

static qk_status run_routed(qk_op *op, qk_args args, const qk_routing *routing, qk_stream stream) {
    const int64_t choices = qk_choice_count(routing), row_choices = choices / args.m;
    regions at;
    QK_TRY(carve_workspace(op, NULL, routing, args.workspace, args.workspace_bytes, &at));
    const matrix x = {(void *)args.x, args.x_stride, (void *)args.x_scales};
    qk_combine_args scatter =
        combine_args_of(&at, &at.first_output, args.y, args.y_stride, args.residual, args.residual_stride);
    qk_routing singles = *routing;
    singles.tokens = args.m = choices;
    singles.top_k = 1;
    scatter.flags = args.flags;

    qk_grouping grouping;
    qk_product product;
    qk_combination combination;
    QK_TRY(qk_combination_load(op, scatter, &singles, &combination));
    QK_TRY(load_grouping(op, &at, &x, routing, row_choices, args.flags, &grouping));
    QK_TRY(load_product(op, &at, &at.rows, &at.first_output, args, &product));
    QK_TRY(qk_grouping_launch(&grouping, stream));
    QK_TRY(qk_product_launch(&product, stream));
    return qk_combination_launch(&combination, stream);
}

qk_status qk_matmul_routed(qk_op *op, const qk_args *args, const qk_routing *routing, qk_stream stream) {
    qk_routing choices;
    qk_args settled;
    QK_TRY(qk_read_routing(op, routing, &choices));
    QK_TRY(check_routable(op, choices.tokens, choices.top_k));
    QK_TRY(qk_copy_args(args, &settled));
    if (settled.m != choices.tokens && settled.m != qk_choice_count(&choices))
        return QK_FAIL(QK_ERR_SIZE,
                       "m is %" PRId64 ", but x must have a row for each of %" PRId64 " tokens or of %" PRId64
                       " choices",
                       settled.m, choices.tokens, qk_choice_count(&choices));
    return settled.m ? run_routed(op, settled, &choices, stream) : QK_OK;
}

/* ---- A layer ---- */

static qk_status check_ops(const qk_op *gate_up, const qk_op *down, int64_t tokens, int64_t top_k) {
    QK_REQUIRE(gate_up);
    QK_REQUIRE(down);
    QK_TRY(check_routable(gate_up, tokens, top_k));
    QK_TRY(check_routable(down, tokens, top_k));
    const qk_problem *first = &gate_up->problem, *second = &down->problem;
    if (gate_up->context != down->context) return QK_FAIL(QK_ERR_UNSUPPORTED, "gate_up and down have two contexts");
    if (first->experts != second->experts)
        return QK_FAIL(QK_ERR_SIZE, "gate_up has %" PRId64 " experts, but down has %" PRId64, first->experts,
                       second->experts);
    if (qk_output_width(first) != second->k)
        return QK_FAIL(QK_ERR_SIZE, "gate_up makes %" PRId64 " channels, but down's k is %" PRId64,
                       qk_output_width(first), second->k);
    if (down->quantize_x ? first->output == QK_F16 || first->output == QK_BF16 : first->output == second->activation)
        return QK_OK;
    return QK_FAIL(QK_ERR_UNSUPPORTED, "gate_up's output is %s, but down's activation %s needs %s",
                   qk_type_name(first->output), qk_type_name(second->activation),
                   down->quantize_x ? "f16 or bf16" : "the same");
}

size_t qk_expert_layer_workspace_size(const qk_op *gate_up, const qk_op *down, int64_t max_tokens, int64_t top_k) {
    if (check_ops(gate_up, down, max_tokens, top_k) != QK_OK || max_tokens == 0) return 0;
    return lay_out(gate_up, down, max_tokens, top_k, NULL).bytes;
}

typedef struct layer {
    qk_op *gate_up, *down;
    const qk_expert_layer_args *args;
    const qk_routing *routing;
    regions at;
    qk_quantize_x_args quantize_x, quantize_hidden; /* M is 0 where there is nothing to quantise */
    qk_grouping grouping;
    qk_product products[2];
    qk_combination combination;
} layer;

/* `to->scales` is NULL for a scale that is given. */
static qk_status load_quantising(const qk_op *op, int64_t rows, const matrix *from, qk_type type, const matrix *to,
                                 uint64_t flags, qk_quantize_x_args *args) {
    *args = qk_quantize_x_args_for(rows, from->data, type, to->data, to->scales ? to->scales : from->scales);
    args->x_stride = from->stride;
    args->flags = flags;
    return qk_quantize_x_load(op, args);
}

/* A scale for the tensor is the caller's, and the others are the layer's own. */
static qk_status check_given_scale(const qk_op *op, const char *name, const void *scale) {
    if (op->problem.x_scales == QK_X_SCALES_TENSOR) return qk_check_pointer(name, scale, sizeof(float));
    if (!scale) return QK_OK;
    return QK_FAIL(QK_ERR_UNSUPPORTED, "%s is %p, but is given only for QK_X_SCALES_TENSOR", name, scale);
}

static qk_status load_first_half(layer *run) {
    const qk_expert_layer_args *args = run->args;
    const qk_op *op = run->gate_up;
    matrix x = {(void *)args->x, args->x_stride, (void *)args->x_scales};
    if (args->x_type != QK_TYPE_DEFAULT && args->x_type != op->problem.activation) {
        if (!op->quantize_x)
            return QK_FAIL(QK_ERR_UNSUPPORTED, "x_type is %d, but must be gate_up's activation, %s", (int)args->x_type,
                           qk_type_name(op->problem.activation));
        QK_TRY(check_given_scale(op, "x_scales", args->x_scales));
        QK_TRY(load_quantising(op, run->routing->tokens, &x, args->x_type, &run->at.quantised_x, args->flags,
                               &run->quantize_x));
        x = run->at.quantised_x;
    }
    QK_TRY(load_grouping(op, &run->at, &x, run->routing, run->routing->top_k, args->flags, &run->grouping));
    QK_TRY(qk_check_pointer("gate_up_weights", args->gate_up_weights, 16));
    qk_args product = qk_args_for(qk_choice_count(run->routing), NULL, args->gate_up_weights, NULL);
    product.bias = args->gate_up_bias;
    product.x_scales = args->x_scales;
    product.flags = args->flags;
    return load_product(run->gate_up, &run->at, &run->at.rows, &run->at.first_output, product, &run->products[0]);
}

static qk_status load_second_half(layer *run) {
    const qk_expert_layer_args *args = run->args;
    const int64_t choices = qk_choice_count(run->routing);
    matrix hidden = run->at.first_output;
    QK_TRY(check_given_scale(run->down, "down_x_scale", args->down_x_scale));
    if (run->down->quantize_x) {
        hidden.scales = (void *)args->down_x_scale;
        QK_TRY(load_quantising(run->down, choices, &hidden, run->gate_up->problem.output, &run->at.quantised_hidden,
                               args->flags, &run->quantize_hidden));
        hidden = run->at.quantised_hidden;
    }
    QK_TRY(qk_check_pointer("down_weights", args->down_weights, 16));
    qk_args product = qk_args_for(choices, NULL, args->down_weights, NULL);
    product.bias = args->down_bias;
    product.x_scales = args->down_x_scale;
    product.flags = args->flags;
    QK_TRY(load_product(run->down, &run->at, &hidden, &run->at.second_output, product, &run->products[1]));
    /* The first product lets no later kernel start until it has itself waited for the offsets. */
    run->products[1].rows.settled = true;
    qk_combine_args sum = combine_args_of(&run->at, &run->at.second_output, args->y, args->y_stride, args->residual,
                                          args->residual_stride);
    sum.scalar = args->scalar;
    sum.flags = args->flags;
    return qk_combination_load(run->down, sum, run->routing, &run->combination);
}

static qk_status launch_layer(const layer *run, qk_stream stream) {
    if (run->quantize_x.m) QK_TRY(qk_quantize_x_launch(run->gate_up, &run->quantize_x, stream));
    QK_TRY(qk_grouping_launch(&run->grouping, stream));
    QK_TRY(qk_product_launch(&run->products[0], stream));
    if (run->quantize_hidden.m) QK_TRY(qk_quantize_x_launch(run->down, &run->quantize_hidden, stream));
    QK_TRY(qk_product_launch(&run->products[1], stream));
    return qk_combination_launch(&run->combination, stream);
}

qk_status qk_expert_layer(qk_op *gate_up, qk_op *down, const qk_expert_layer_args *args, const qk_routing *routing,
                          qk_stream stream) {
    qk_routing choices;
    qk_expert_layer_args settled = qk_expert_layer_args_for(NULL, NULL, NULL, NULL, NULL, 0);
    QK_REQUIRE(gate_up);
    QK_REQUIRE(args);
    QK_TRY(qk_read_routing(gate_up, routing, &choices));
    QK_TRY(check_ops(gate_up, down, choices.tokens, choices.top_k));
    QK_TRY(qk_read_struct("qk_expert_layer_args", args, &settled, offsetof(qk_expert_layer_args, x_stride),
                          sizeof settled));
    QK_TRY(qk_check_tokens_and_flags(choices.tokens, settled.flags));
    if (choices.tokens == 0) return QK_OK;
    layer run = {.gate_up = gate_up, .down = down, .args = &settled, .routing = &choices};
    QK_TRY(carve_workspace(gate_up, down, &choices, settled.workspace, settled.workspace_bytes, &run.at));
    QK_TRY(load_first_half(&run));
    QK_TRY(load_second_half(&run));
    return launch_layer(&run, stream);
}
