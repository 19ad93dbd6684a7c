#include "base/integers.h"
#include "base/numbers.h"
#include "plan/geometry.h"
#include "runtime/args.h"
#include "runtime/launch.h"
#include "runtime/route.h"

#include <inttypes.h>

_Static_assert(sizeof(qk_matmul_arguments) <= sizeof(((qk_launch *)NULL)->arguments), "the arguments must fit");

/* A box is 128 bytes wide, the most that a swizzled row can be. Two dimensions, so that K's tail reads as zeros. */
static qk_status encode_x_map(const qk_op *op, const qk_matmul_arguments *arguments, int tokens, CUtensorMap *map) {
    const cuuint64_t extents[] = {(cuuint64_t)op->packing.k, (cuuint64_t)arguments->output.m};
    const cuuint64_t strides[] = {(cuuint64_t)arguments->x_row_bytes};
    const cuuint32_t box[] = {128 / (cuuint32_t)op->packing.x_bytes, (cuuint32_t)tokens}, steps[] = {1, 1};
    const CUtensorMapDataType type =
        op->packing.x_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT8;
    return QK_CUDA(op->context->device.driver, TensorMapEncodeTiled, map, type, 2, (void *)arguments->x, extents,
                   strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static qk_output output_of(const qk_problem *problem, const qk_args *args) {
    const size_t element = qk_type_bytes(problem->output);
    const bool aligned = problem->gate || (!((uintptr_t)args->y & element) && args->y_stride % 2 == 0);
    return (qk_output){.y = args->y,
                       .bias = args->bias,
                       .residual = args->residual,
                       .row_bytes = args->y_stride * (int64_t)element,
                       .residual_row_bytes = args->residual_stride * (int64_t)element,
                       .m = (int)args->m,
                       .n = (int)problem->n,
                       .gate_rows = (int)qk_gate_rows(problem),
                       .bias_type = (int)problem->bias_type,
                       .plain = aligned && !args->residual};
}

static int x_scale_stride(const qk_op *op) {
    return op->problem.x_scales == QK_X_SCALES_BLOCK ? op->packing.k_tiles : op->problem.x_scales == QK_X_SCALES_TOKEN;
}

static bool overlaps(const qk_op *op, const qk_args *args) {
    return op->context->target.has_overlap && !(args->flags & QK_ARGS_NO_OVERLAP);
}

static qk_status describe(const qk_op *op, const qk_route *route, const qk_args *args, qk_stream stream,
                          qk_launch *launch) {
    const qk_problem *problem = &op->problem;
    const qk_plan *plan = &route->plan;
    const bool wgmma = problem->backend == QK_BACKEND_WGMMA;
    const qk_grid grid = {.blocks = qk_block_count(problem, plan, args->m),
                          .threads = qk_tiling_threads(problem, &plan->tiling),
                          .shared_bytes = qk_shared_bytes(problem, plan),
                          .cluster = wgmma ? plan->split : 1,
                          .overlap = overlaps(op, args)};
    if (grid.blocks > INT32_MAX)
        return QK_FAIL(QK_ERR_OVERFLOW, "m is %" PRId64 ", which with n %" PRId64 " is too much for one launch",
                       args->m, problem->n);
    /* The workspace holds the gathered x, and then the partial sums. */
    const qk_matmul_arguments arguments = {
        .x = op->gather ? args->workspace : args->x,
        .x_row_bytes = (op->gather ? op->packing.k : args->x_stride) * op->packing.x_bytes,
        .x_scales = args->x_scales,
        .weights = qk_packed_weights_at(op, args->weights),
        .output = output_of(problem, args),
        .partial_sums = op->gather ? (char *)args->workspace + qk_gathered_bytes(problem, args->m) : args->workspace,
        .scalar = (float)args->scalar,
        .x_scale_stride = x_scale_stride(op),
        .split = plan->split,
        .stages = plan->stages,
        .m_tiles = (int)qk_block_rows(problem, &plan->tiling, args->m),
        .m_group = qk_m_group(problem, &plan->tiling, args->m),
        .overlap = grid.overlap};
    memcpy(launch->arguments, &arguments, sizeof arguments);
    qk_launch_configure(launch, route->kernel, &grid, stream);
    return wgmma ? encode_x_map(op, &arguments, plan->tiling.tokens, (CUtensorMap *)launch->arguments) : QK_OK;
}

/* With few tokens the wait for memory is all that counts, so each thread makes one trip. */
static qk_status gather(const qk_op *op, const qk_args *args, qk_stream stream) {
    const int64_t row_bytes = op->problem.k * op->packing.x_bytes;
    const bool few = args->m <= 32, staged = !few && row_bytes <= op->context->target.shared_bytes;
    const int64_t row_blocks =
        few ? qk_ceil_div((int64_t)op->packing.k * op->packing.x_bytes / 16, QK_HELPER_THREADS) : 1;
    const qk_gather_arguments arguments = {.x = args->x,
                                           .order = (const char *)args->weights + op->packing.order_at,
                                           .gathered = args->workspace,
                                           .x_row_bytes = args->x_stride * op->packing.x_bytes,
                                           .k = (int)op->problem.k,
                                           .packed_k = op->packing.k,
                                           .row_blocks = (int)row_blocks,
                                           .staged = staged};
    const qk_grid grid = {.blocks = args->m * row_blocks,
                          .threads = QK_HELPER_THREADS,
                          .shared_bytes = staged ? (int)row_bytes : 0,
                          .overlap = overlaps(op, args)};
    return qk_launch_kernel(op, op->gather, &grid, &arguments, sizeof arguments, stream);
}

static qk_status run(const qk_op *op, const qk_route *route, const qk_args *args, qk_stream stream) {
    qk_launch launch;
    QK_TRY(describe(op, route, args, stream, &launch));
    if (op->gather) {
        QK_TRY(qk_kernel_require(op->gather, qk_op_blocking_policy(op)));
        QK_TRY(gather(op, args, stream));
    }
    QK_TRY(qk_launch_run(op, &launch));
    if (!qk_needs_finish(op, &route->plan)) return QK_OK;
    const qk_grid grid = {.blocks = qk_ceil_div(args->m * qk_ceil_div(op->problem.n, 2), QK_HELPER_THREADS),
                          .threads = QK_HELPER_THREADS,
                          .overlap = overlaps(op, args)};
    qk_launch_configure(&launch, op->finish, &grid, stream);
    return qk_launch_run(op, &launch);
}

qk_status qk_matmul(qk_op *op, const qk_args *args, qk_stream stream) {
    qk_args settled;
    qk_route route;
    QK_TRY(qk_read_args(op, args, &settled));
    if (settled.m == 0) return QK_OK;
    QK_TRY(qk_context_check_device(op->context));
    QK_TRY(qk_find_route(op, settled.m, settled.workspace != NULL, &route));
    return run(op, &route, &settled, stream);
}

qk_status qk_matmul_with_plan(qk_op *op, const qk_plan *plan, const qk_args *args, qk_stream stream) {
    qk_args settled;
    QK_TRY(qk_read_args(op, args, &settled));
    if (settled.m == 0) return QK_OK;
    QK_TRY(qk_context_check_device(op->context));
    QK_TRY(qk_check_plan(&op->problem, &op->context->target, plan, settled.m));
    if (qk_needs_finish(op, plan) && !settled.workspace)
        return QK_FAIL(QK_ERR_WORKSPACE, "workspace is NULL, but the plan splits K %d ways", plan->split);
    const qk_kernel_spec spec = {.kind = QK_KERNEL_MATMUL, .problem = op->problem, .tiling = plan->tiling};
    qk_route route = {*plan, NULL};
    QK_TRY(qk_kernel_for(op->context, &spec, &route.kernel));
    QK_TRY(qk_require_route(op, &route, QK_MISS_COMPILE));
    return run(op, &route, &settled, stream);
}

qk_status qk_matmul_describe(qk_op *op, const qk_args *args, qk_stream stream, qk_launch *launch) {
    qk_args settled;
    qk_route route;
    QK_TRY(qk_read_args(op, args, &settled));
    if (settled.m == 0) return QK_FAIL(QK_ERR_SIZE, "m is 0, which launches nothing");
    QK_TRY(qk_context_check_device(op->context));
    QK_TRY(qk_find_route(op, settled.m, settled.workspace != NULL, &route));
    return describe(op, &route, &settled, stream, launch);
}
