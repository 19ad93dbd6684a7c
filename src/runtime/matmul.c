#include "runtime/matmul.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "plan/geometry.h"
#include "plan/pace.h"
#include "qkiln_experts.h"
#include "runtime/args.h"
#include "runtime/launch.h"
#include "runtime/route.h"

#include <inttypes.h>

_Static_assert(sizeof(qk_matmul_arguments) <= sizeof(((qk_launch *)NULL)->arguments), "the arguments must fit");

/* A box is 128 bytes wide, the most that a swizzled row can be. With two dimensions K's tail reads as zeros. Steps of
 * several tiles have no tail, so the slabs of a full tile can be the planes of one box. To fill up a lower one with
 * zeros takes longer than more copies do. */
static qk_status encode_x_map(const qk_op *op, const qk_tiling *tiling, const qk_matmul_arguments *arguments,
                              CUtensorMap *map) {
    const cuuint32_t tiles = (cuuint32_t)qk_step_tiles(&op->problem, &op->packing, tiling);
    const cuuint32_t k = (cuuint32_t)op->packing.k;
    const cuuint32_t width = 128 / (cuuint32_t)op->packing.x_bytes;
    const bool planes = tiles > 1 && arguments->box_tokens == tiling->tokens;
    const cuuint64_t extents[] = {planes ? width : k, (cuuint64_t)arguments->output.m, k / width};
    const cuuint64_t strides[] = {(cuuint64_t)arguments->x_row_bytes, 128};
    const cuuint32_t rows = (cuuint32_t)arguments->box_tokens;
    const cuuint32_t box[] = {width, rows, tiles * QK_TILE_K / width}, steps[] = {1, 1, 1};
    const CUtensorMapDataType type =
        op->packing.x_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT8;
    return QK_CUDA(op->context->device.driver, TensorMapEncodeTiled, map, type, planes ? 3 : 2, (void *)arguments->x,
                   extents, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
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

/* Whether y can be written 16 bytes at a time, and need not be read. */
static bool has_plain_chunks(const qk_problem *problem, const qk_args *args) {
    const uintptr_t row_bytes = (uintptr_t)args->y_stride * qk_type_bytes(problem->output);
    return !args->residual && ((uintptr_t)args->y | row_bytes) % 16 == 0;
}

static qk_status describe(const qk_product *product, qk_stream stream, qk_launch *launch) {
    const qk_op *op = product->op;
    const qk_args *args = &product->args;
    const qk_problem *problem = &op->problem;
    const qk_plan *plan = &product->route.plan;
    const bool wgmma = qk_uses_wgmma(&plan->tiling);
    const int sm_count = op->context->device.sm_count;
    const qk_grid_order order = qk_grid_order_of(problem, plan, sm_count, args->m);
    const qk_grid grid = {.blocks = qk_launched_blocks(problem, plan, sm_count, args->m),
                          .threads = qk_tiling_threads(&plan->tiling) * plan->teams,
                          .shared_bytes = qk_shared_bytes(problem, &op->packing, plan),
                          .cluster = wgmma ? plan->split : 1,
                          .overlap = qk_overlaps(op, args->flags)};
    /* The workspace holds the gathered x, and then the partial sums. */
    const qk_matmul_arguments arguments = {
        .x = op->gather ? args->workspace : args->x,
        .x_row_bytes = (op->gather ? op->packing.k : args->x_stride) * op->packing.x_bytes,
        .x_scales = args->x_scales,
        .weights = qk_packed_weights_at(op, args->weights),
        .output = output_of(problem, args),
        .partial_sums = op->gather ? (char *)args->workspace + qk_gathered_bytes(problem, args->m) : args->workspace,
        .expert_rows = product->rows,
        .expert_bytes = op->packing.expert_bytes,
        .expert_bias_bytes = problem->n * (int64_t)qk_type_bytes(problem->bias_type),
        .scalar = (float)args->scalar,
        .x_scale_stride = qk_row_scale_count(op),
        .order = order,
        .m = (int)args->m,
        .box_tokens = qk_box_tokens(problem, &plan->tiling, args->m),
        .by_couriers = order.whole_places && has_plain_chunks(problem, args),
        .teams = qk_divisor_of(plan->teams),
        .pace = qk_pace_of(problem, &op->packing, &op->context->target, plan, grid.blocks, sm_count, grid.overlap)};
    memcpy(launch->arguments, &arguments, sizeof arguments);
    qk_launch_configure(launch, product->route.kernel, &grid, stream);
    return wgmma ? encode_x_map(op, &plan->tiling, &arguments, (CUtensorMap *)launch->arguments) : QK_OK;
}

/* With few tokens the wait for memory is all that counts, so blocks share a row and each thread makes one trip. */
static qk_status gather(const qk_product *product, qk_stream stream) {
    const qk_op *op = product->op;
    const qk_args *args = &product->args;
    const int64_t staged_bytes = qk_gather_shared_bytes(&op->problem);
    const bool staged = staged_bytes <= op->context->target.shared_bytes;
    const int64_t batches =
        qk_ceil_div((int64_t)op->packing.k * op->packing.x_bytes / 16, (int64_t)QK_GATHER_CHUNKS * QK_HELPER_THREADS);
    const int64_t row_blocks = qk_min(batches, qk_ceil_div(INT64_C(2) * op->context->device.sm_count, args->m));
    const qk_gather_arguments arguments = {.x = args->x,
                                           .order = (const char *)args->weights + op->packing.order_at,
                                           .gathered = args->workspace,
                                           .x_row_bytes = args->x_stride * op->packing.x_bytes,
                                           .k = (int)op->problem.k,
                                           .packed_k = op->packing.k,
                                           .row_blocks = (int)row_blocks,
                                           .staged = staged,
                                           .expert_rows = product->rows,
                                           .expert_bytes = op->packing.expert_bytes,
                                           .m = (int)args->m};
    const qk_grid grid = {.blocks = args->m * row_blocks,
                          .threads = QK_HELPER_THREADS,
                          .shared_bytes = staged ? (int)staged_bytes : 0,
                          .overlap = qk_overlaps(op, args->flags)};
    return qk_launch_kernel(op, op->gather, &grid, &arguments, sizeof arguments, stream);
}

qk_status qk_product_launch(const qk_product *product, qk_stream stream) {
    const qk_op *op = product->op;
    const qk_args *args = &product->args;
    qk_launch launch;
    QK_TRY(describe(product, stream, &launch));
    if (op->gather) QK_TRY(gather(product, stream));
    QK_TRY(qk_launch_run(op, &launch));
    if (!qk_needs_finish(op, &product->route.plan)) return QK_OK;
    const qk_grid grid = {.blocks = qk_ceil_div(args->m * qk_ceil_div(op->problem.n, 2), QK_HELPER_THREADS),
                          .threads = QK_HELPER_THREADS,
                          .overlap = qk_overlaps(op, args->flags)};
    qk_launch_configure(&launch, op->finish, &grid, stream);
    return qk_launch_run(op, &launch);
}

static qk_status route_for_plan(qk_product *product, const qk_plan *plan) {
    const qk_op *op = product->op;
    QK_TRY(qk_check_plan(&op->problem, &op->context->target, plan, product->args.m));
    if (qk_needs_finish(op, plan) && !product->args.workspace)
        return QK_FAIL(QK_ERR_WORKSPACE, "workspace is NULL, but the plan splits K %d ways", plan->split);
    const qk_kernel_spec spec = {.kind = QK_KERNEL_MATMUL, .problem = op->problem, .tiling = plan->tiling};
    product->route.plan = *plan;
    QK_TRY(qk_kernel_for(op->context, &spec, &product->route.kernel));
    QK_TRY(qk_require_route(op, &product->route, QK_MISS_COMPILE));
    if (qk_clusters_fit(&product->route)) return QK_OK;
    return QK_FAIL(QK_ERR_UNSUPPORTED, "the plan needs clusters of %d blocks, and this CUDA context has room for %d",
                   plan->split, product->route.kernel->max_cluster);
}

qk_status qk_product_load(qk_product *product, const qk_plan *plan) {
    qk_op *op = product->op;
    const int64_t m = product->args.m;
    QK_TRY(qk_context_check_device(op->context));
    QK_TRY(plan ? route_for_plan(product, plan)
                : qk_find_route(op, m, product->args.workspace != NULL, &product->route));
    if (qk_block_count(&op->problem, &product->route.plan, m) > INT32_MAX)
        return QK_FAIL(QK_ERR_OVERFLOW, "m is %" PRId64 ", which with n %" PRId64 " is too much for one launch", m,
                       op->problem.n);
    return op->gather ? qk_kernel_require(op->gather, qk_op_blocking_policy(op)) : QK_OK;
}

static qk_status run(qk_product *product, const qk_plan *plan, qk_stream stream) {
    if (product->args.m == 0) return QK_OK;
    QK_TRY(qk_product_load(product, plan));
    return qk_product_launch(product, stream);
}

static qk_status read_plain(qk_op *op, const qk_args *args, qk_product *product) {
    QK_TRY(qk_refuse_experts(op, "qk_matmul_grouped, qk_matmul_batched or qk_matmul_routed"));
    product->op = op;
    product->rows = (qk_expert_rows){0};
    return qk_read_args(op, args, &product->args);
}

qk_status qk_matmul(qk_op *op, const qk_args *args, qk_stream stream) {
    return qk_matmul_with_plan(op, NULL, args, stream);
}

qk_status qk_matmul_with_plan(qk_op *op, const qk_plan *plan, const qk_args *args, qk_stream stream) {
    qk_product product;
    QK_TRY(read_plain(op, args, &product));
    return run(&product, plan, stream);
}

qk_status qk_matmul_describe(qk_op *op, const qk_args *args, qk_stream stream, qk_launch *launch) {
    qk_product product;
    QK_TRY(read_plain(op, args, &product));
    if (product.args.m == 0) return QK_FAIL(QK_ERR_SIZE, "m is 0, which launches nothing");
    QK_TRY(qk_product_load(&product, NULL));
    return describe(&product, stream, launch);
}

static qk_status read_for_experts(qk_op *op, const qk_args *args, const int32_t *bounds, qk_product *product) {
    QK_TRY(qk_require_experts(op));
    product->op = op;
    product->rows = (qk_expert_rows){.bounds = (const char *)bounds, .experts = (int)op->problem.experts};
    return qk_read_args(op, args, &product->args);
}

qk_status qk_product_read_grouped(qk_op *op, const qk_args *args, const int32_t *offsets, qk_product *product) {
    QK_TRY(read_for_experts(op, args, offsets, product));
    return product->args.m ? qk_check_pointer("offsets", offsets, sizeof *offsets) : QK_OK;
}

qk_status qk_matmul_grouped(qk_op *op, const qk_args *args, const int32_t *offsets, qk_stream stream) {
    return qk_matmul_grouped_with_plan(op, NULL, args, offsets, stream);
}

qk_status qk_matmul_grouped_with_plan(qk_op *op, const qk_plan *plan, const qk_args *args, const int32_t *offsets,
                                      qk_stream stream) {
    qk_product product;
    QK_TRY(qk_product_read_grouped(op, args, offsets, &product));
    return run(&product, plan, stream);
}

qk_status qk_matmul_batched(qk_op *op, const qk_args *args, const int32_t *counts, qk_stream stream) {
    qk_product product;
    QK_TRY(read_for_experts(op, args, counts, &product));
    const int64_t m = product.args.m, experts = op->problem.experts;
    if (m % experts)
        return QK_FAIL(QK_ERR_SIZE, "m is %" PRId64 ", but must be as many rows for each of %" PRId64 " experts", m,
                       experts);
    if (m && counts) QK_TRY(qk_check_pointer("counts", counts, sizeof *counts));
    product.rows.padded_rows = (int)(m / experts);
    return run(&product, NULL, stream);
}
