/* The weighted sum of each token's rows. */
#include "base/integers.h"
#include "base/numbers.h"
#include "runtime/args.h"
#include "runtime/routing.h"

#include <inttypes.h>

static qk_status check_tensors(const qk_problem *problem, const qk_routing *routing, qk_combine_args *args) {
    const size_t element = qk_type_bytes(problem->output);
    const int64_t width = qk_output_width(problem);
    if (problem->output == QK_INT32)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "output int32 cannot take a router's weights: use output f32");
    QK_TRY(qk_check_pointer("rows", args->rows, element));
    QK_TRY(qk_check_pointer("places", args->places, sizeof(int32_t)));
    QK_TRY(qk_check_pointer("y", args->y, element));
    QK_TRY(qk_settle_stride("rows_stride", &args->rows_stride, width, qk_choice_count(routing), problem->output));
    QK_TRY(qk_settle_stride("y_stride", &args->y_stride, width, routing->tokens, problem->output));
    if (args->rows == args->y)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "rows and y are both %p: it cannot work in place", args->y);
    return qk_settle_residual(problem, args->residual, &args->residual_stride, args->y, args->y_stride,
                              routing->tokens);
}

static bool is_wide(const qk_combine_arguments *arguments, int64_t bytes) {
    const uintptr_t starts = (uintptr_t)arguments->rows | (uintptr_t)arguments->y | (uintptr_t)arguments->residual;
    return starts % 16 == 0 &&
           (bytes | arguments->rows_row_bytes | arguments->y_row_bytes | arguments->residual_row_bytes) % 16 == 0;
}

qk_status qk_combination_load(const qk_op *op, qk_combine_args args, const qk_routing *routing,
                              qk_combination *combination) {
    QK_TRY(check_tensors(&op->problem, routing, &args));
    const int64_t element = (int64_t)qk_type_bytes(op->problem.output), width = qk_output_width(&op->problem);
    qk_combine_arguments arguments = {.rows = args.rows,
                                      .places = (const char *)args.places,
                                      .residual = args.residual,
                                      .y = args.y,
                                      .rows_row_bytes = args.rows_stride * element,
                                      .y_row_bytes = args.y_stride * element,
                                      .residual_row_bytes = args.residual_stride * element,
                                      .weights = qk_router_weights_of(routing, false),
                                      .scalar = (float)args.scalar,
                                      .top_k = (int)routing->top_k,
                                      .row_count = (int)qk_choice_count(routing)};
    arguments.wide = is_wide(&arguments, width * element);
    arguments.row_parts = (int)(arguments.wide ? width * element / 16 : width);
    arguments.row_blocks = (int)qk_ceil_div(arguments.row_parts, QK_ROW_THREADS);
    const qk_grid grid = {.blocks = routing->tokens * arguments.row_blocks,
                          .threads = QK_ROW_THREADS,
                          .overlap = qk_overlaps(op, args.flags)};
    if (grid.blocks > INT32_MAX)
        return QK_FAIL(QK_ERR_OVERFLOW, "%" PRId64 " rows of %" PRId64 " channels are too much for one launch",
                       routing->tokens, width);
    *combination = (qk_combination){op, arguments, grid};
    QK_TRY(qk_context_check_device(op->context));
    return qk_kernel_require(op->combine, qk_op_blocking_policy(op));
}

qk_status qk_combination_launch(const qk_combination *combination, qk_stream stream) {
    return qk_launch_kernel(combination->op, combination->op->combine, &combination->grid, &combination->arguments,
                            sizeof combination->arguments, stream);
}

qk_status qk_combine(qk_op *op, const qk_combine_args *args, const qk_routing *routing, qk_stream stream) {
    qk_routing choices;
    qk_combine_args settled = qk_combine_args_for(NULL, NULL, NULL);
    qk_combination combination;
    QK_TRY(qk_read_routing(op, routing, &choices));
    QK_REQUIRE(args);
    QK_TRY(qk_read_struct("qk_combine_args", args, &settled, offsetof(qk_combine_args, rows_stride), sizeof settled));
    QK_TRY(qk_check_tokens_and_flags(choices.tokens, settled.flags));
    if (choices.tokens == 0) return QK_OK;
    QK_TRY(qk_combination_load(op, settled, &choices, &combination));
    return qk_combination_launch(&combination, stream);
}
