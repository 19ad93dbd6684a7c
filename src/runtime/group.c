/* Sorts tokens' choices by expert, and gathers their rows. */
#include "base/integers.h"
#include "base/numbers.h"
#include "runtime/args.h"
#include "runtime/routing.h"

#include <inttypes.h>

enum { WARP = 32 };

static int64_t chunk_count(int64_t choices) {
    return choices > QK_FEW_CHOICES ? qk_ceil_div(choices, QK_CHUNK_CHOICES) : 0;
}

static size_t workspace_bytes(const qk_op *op, int64_t choices) {
    const int64_t chunks = chunk_count(choices);
    return chunks ? (size_t)qk_round_up(choices + (2 * op->problem.experts + 1) * chunks, 4) * sizeof(int32_t) : 0;
}

size_t qk_group_workspace_size(const qk_op *op, int64_t max_tokens, int64_t top_k) {
    if (qk_require_experts(op) != QK_OK || qk_check_choices(max_tokens, top_k) != QK_OK) return 0;
    return workspace_bytes(op, max_tokens * top_k);
}

static qk_status describe_sorting(const qk_op *op, const qk_group_args *args, const qk_routing *routing,
                                  qk_group_arguments *arguments) {
    const int64_t choices = qk_choice_count(routing), chunks = chunk_count(choices), experts = op->problem.experts;
    const size_t id_bytes = routing->flags & QK_ROUTING_INT64_IDS ? sizeof(int64_t) : sizeof(int32_t);
    QK_TRY(qk_check_pointer("ids", routing->ids, id_bytes));
    QK_TRY(qk_check_pointer("offsets", args->offsets, sizeof(int32_t)));
    QK_TRY(qk_check_pointer("places", args->places, sizeof(int32_t)));
    *arguments = (qk_group_arguments){.ids = routing->ids,
                                      .map = (const char *)routing->expert_map,
                                      .id_bytes = (int)id_bytes,
                                      .map_size = (int)routing->map_size,
                                      .choices = (int)choices,
                                      .experts = (int)experts,
                                      .offsets = (char *)args->offsets,
                                      .places = (char *)args->places,
                                      .chunks = (int)chunks,
                                      .pieces = 1,
                                      .row_choices = 1};
    if (!chunks) return QK_OK;
    QK_TRY(qk_check_workspace(args->workspace, args->workspace_bytes, workspace_bytes(op, choices), routing->tokens));
    arguments->sorted = args->workspace;
    arguments->below = arguments->sorted + 4 * choices;
    arguments->shifts = arguments->below + 4 * (experts + 1) * chunks;
    return QK_OK;
}

static qk_status describe_scales(const qk_op *op, const qk_group_args *args, qk_group_arguments *arguments) {
    arguments->scale_count = qk_row_scale_count(op);
    if (arguments->weights.values && qk_has_8_bit_x(&op->problem) && !arguments->scale_count)
        return QK_FAIL(QK_ERR_UNSUPPORTED,
                       "the router's weights can go on %s activations only through scales for each token or block",
                       qk_type_name(op->problem.activation));
    if (!arguments->scale_count) return QK_OK;
    arguments->x_scales = args->x_scales;
    arguments->row_scales = args->row_scales;
    QK_TRY(qk_check_pointer("x_scales", args->x_scales, sizeof(float)));
    return qk_check_pointer("row_scales", args->row_scales, sizeof(float));
}

static qk_status describe_copying(const qk_op *op, qk_group_args *args, const qk_routing *routing, int64_t row_choices,
                                  qk_group_arguments *arguments) {
    const qk_problem *problem = &op->problem;
    const int64_t choices = qk_choice_count(routing), element = op->packing.x_bytes;
    QK_TRY(qk_check_pointer("x", args->x, 16));
    QK_TRY(qk_check_pointer("rows", args->rows, 16));
    QK_TRY(qk_settle_aligned_stride("x_stride", &args->x_stride, problem->k, choices, problem->activation));
    QK_TRY(qk_settle_aligned_stride("rows_stride", &args->rows_stride, problem->k, choices, problem->activation));
    if (args->x == args->rows)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "x and rows are both %p: it cannot work in place", args->x);
    arguments->x = args->x;
    arguments->rows = args->rows;
    arguments->x_row_bytes = args->x_stride * element;
    arguments->rows_row_bytes = args->rows_stride * element;
    arguments->bytes = problem->k * element;
    arguments->pieces = (int)qk_ceil_div(arguments->bytes, QK_PIECE_BYTES);
    arguments->x_type = (int)problem->activation;
    arguments->row_choices = (int)row_choices;
    arguments->weights = qk_router_weights_of(routing, true);
    if (choices * arguments->pieces > INT32_MAX)
        return QK_FAIL(QK_ERR_OVERFLOW, "%" PRId64 " choices with k %" PRId64 " are too much for one launch", choices,
                       problem->k);
    return describe_scales(op, args, arguments);
}

qk_status qk_grouping_load(const qk_op *op, qk_group_args args, const qk_routing *routing, int64_t row_choices,
                           qk_grouping *grouping) {
    *grouping = (qk_grouping){.op = op, .overlap = qk_overlaps(op, args.flags)};
    QK_TRY(describe_sorting(op, &args, routing, &grouping->arguments));
    if (args.x) QK_TRY(describe_copying(op, &args, routing, row_choices, &grouping->arguments));
    QK_TRY(qk_context_check_device(op->context));
    if (grouping->arguments.chunks) {
        QK_TRY(qk_kernel_require(op->sort_chunks, qk_op_blocking_policy(op)));
        QK_TRY(qk_kernel_require(op->join_chunks, qk_op_blocking_policy(op)));
    }
    return qk_kernel_require(op->group, qk_op_blocking_policy(op));
}

static qk_status launch_warps(const qk_grouping *grouping, const qk_kernel *kernel, int64_t warps, int threads,
                              int shared_bytes, qk_stream stream) {
    const qk_grid grid = {.blocks = qk_ceil_div(warps, threads / WARP),
                          .threads = threads,
                          .shared_bytes = shared_bytes,
                          .overlap = grouping->overlap};
    return qk_launch_kernel(grouping->op, kernel, &grid, &grouping->arguments, sizeof grouping->arguments, stream);
}

qk_status qk_grouping_launch(const qk_grouping *grouping, qk_stream stream) {
    const qk_op *op = grouping->op;
    const qk_group_arguments *arguments = &grouping->arguments;
    const int64_t pieces = (int64_t)arguments->choices * arguments->pieces, offsets = arguments->experts + 1;
    if (!arguments->chunks) return launch_warps(grouping, op->group, pieces + offsets, QK_ROW_THREADS, 0, stream);
    QK_TRY(launch_warps(grouping, op->sort_chunks, qk_ceil_div(arguments->choices, WARP), QK_CHUNK_CHOICES,
                        QK_CHUNK_CHOICES * sizeof(int32_t), stream));
    QK_TRY(launch_warps(grouping, op->join_chunks, offsets, QK_HELPER_THREADS, 0, stream));
    return launch_warps(grouping, op->group, pieces, QK_ROW_THREADS, 0, stream);
}

qk_status qk_group_tokens(qk_op *op, const qk_group_args *args, const qk_routing *routing, qk_stream stream) {
    qk_routing choices;
    qk_group_args settled = qk_group_args_for(NULL, NULL, NULL, NULL);
    qk_grouping grouping;
    QK_TRY(qk_read_routing(op, routing, &choices));
    QK_REQUIRE(args);
    QK_TRY(qk_read_struct("qk_group_args", args, &settled, offsetof(qk_group_args, workspace), sizeof settled));
    QK_TRY(qk_check_tokens_and_flags(choices.tokens, settled.flags));
    if (choices.tokens == 0) return QK_OK;
    QK_TRY(qk_grouping_load(op, settled, &choices, choices.top_k, &grouping));
    return qk_grouping_launch(&grouping, stream);
}
