/* Into the packed layout, and out of it. */
#include "base/numbers.h"
#include "problem/tables.h"
#include "qkiln_experts.h"
#include "runtime/args.h"
#include "runtime/launch.h"
#include "runtime/source.h"

#include <inttypes.h>
#include <stdlib.h>

_Static_assert(QK_MAX_ROW_PARTS == QK_MAX_GLOBAL_SCALES, "the kernels must have room for every part");

static char *if_sized(const void *tensor, size_t size) { return size ? (char *)tensor : NULL; }

static qk_status describe_tensors(const qk_problem *problem, const qk_source *source, const qk_source_sizes *sizes,
                                  qk_tensors *tensors) {
    *tensors = (qk_tensors){.codes = (char *)source->codes,
                            .scales = if_sized(source->scales, sizes->scales),
                            .zeros = if_sized(source->zeros, sizes->zeros),
                            .table = if_sized(source->table, sizes->table),
                            .super_scales = if_sized(source->super_scales, sizes->super_scales),
                            .super_zeros = if_sized(source->super_zeros, sizes->super_zeros),
                            .scale_table = if_sized(source->scale_table, sizes->scale_table),
                            .global_scales = if_sized(source->global_scales, sizes->global_scales),
                            .layout = (int)source->layout,
                            .k = (int)problem->k,
                            .groups = (int)problem->group_count,
                            .group_channels = (int)problem->group_channels,
                            .pair_table = (problem->flags & QK_OP_PAIR_TABLE) != 0};
    return tensors->global_scales ? qk_part_ends(problem, source, tensors->part_ends) : QK_OK;
}

/* The driver has staged pageable memory by the time that the copy returns. A graph would read it much later. */
static qk_status upload_order(const qk_op *op, const int32_t *g_idx, void *packed, qk_stream stream) {
    const qk_driver *driver = op->context->device.driver;
    const size_t bytes = (size_t)(op->packing.bytes - op->packing.order_at);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    QK_REQUIRE(g_idx);
    QK_TRY(QK_CUDA(driver, StreamIsCapturing, stream, &capture));
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return QK_FAIL(QK_ERR_UNSUPPORTED,
                       "packing with act-order cannot be captured in a graph: pack before the capture");
    int32_t *order = malloc(bytes);
    if (!order) return QK_FAIL_MEMORY();
    qk_status status = qk_sort_groups(&op->problem, g_idx, order);
    if (status == QK_OK)
        status =
            QK_CUDA(driver, MemcpyHtoDAsync, (CUdeviceptr)packed + (size_t)op->packing.order_at, order, bytes, stream);
    free(order);
    return status;
}

static qk_status pack(qk_op *op, const qk_source *source, void *packed, qk_stream stream) {
    qk_source from;
    qk_source_sizes sizes;
    QK_TRY(qk_read_source(op, source, &from, &sizes));
    QK_TRY(qk_check_pointer("packed", packed, 16));
    if (from.g_idx && !(op->problem.flags & QK_OP_ACT_ORDER)) QK_TRY(qk_check_plain_order(&op->problem, from.g_idx));
    qk_pack_arguments arguments = {.weights = qk_packed_weights_at(op, packed),
                                   .words = op->packing.order_at / 4,
                                   .scale_offset = (float)from.scale_offset};
    QK_TRY(describe_tensors(&op->problem, &from, &sizes, &arguments.source));
    const float *table = qk_builtin_table(op->problem.weight);
    if (table) memcpy(arguments.builtin_table, table, sizeof arguments.builtin_table);
    QK_TRY(qk_context_check_device(op->context));
    QK_TRY(qk_kernel_require(op->pack, qk_op_blocking_policy(op)));
    if (op->problem.flags & QK_OP_ACT_ORDER) QK_TRY(upload_order(op, from.g_idx, packed, stream));
    QK_TRY(qk_launch_looping(op, op->pack, arguments.words, &arguments, sizeof arguments, stream));
    /* A matmul reads its weights before the kernel ahead of it has flushed its writes. An empty launch in between
     * starts only once the packing is complete. */
    arguments.words = 0;
    return qk_launch_looping(op, op->pack, 1, &arguments, sizeof arguments, stream);
}

static qk_status launch_unpack(qk_op *op, const void *packed, qk_unpack_arguments *arguments, qk_stream stream) {
    QK_TRY(qk_check_pointer("packed", packed, 16));
    QK_TRY(qk_context_check_device(op->context));
    QK_TRY(qk_kernel_require(op->unpack, qk_op_blocking_policy(op)));
    arguments->weights = qk_packed_weights_at(op, packed);
    arguments->constant_zero = op->problem.zero;
    return qk_launch_looping(op, op->unpack, op->problem.n * op->packing.k, arguments, sizeof *arguments, stream);
}

static qk_status unpack(qk_op *op, const void *packed, const qk_source *plain, qk_stream stream) {
    qk_source to;
    qk_source_sizes sizes;
    qk_unpack_arguments arguments = {0};
    QK_TRY(qk_read_partial_source(op, plain, &to, &sizes));
    if (to.layout != QK_LAYOUT_PLAIN)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "layout is %d, but qk_unpack writes QK_LAYOUT_PLAIN", (int)to.layout);
    QK_TRY(describe_tensors(&op->problem, &to, &sizes, &arguments.plain));
    return launch_unpack(op, packed, &arguments, stream);
}

static qk_status dequantize(qk_op *op, const void *packed, qk_type type, void *dense, qk_stream stream) {
    if (!qk_type_name(type)) return QK_FAIL(QK_ERR_ENUM, "type is %d, which is no qk_type", (int)type);
    if (!qk_type_is_wide_float(type))
        return QK_FAIL(QK_ERR_UNSUPPORTED, "type cannot be %s: use f16, bf16 or f32", qk_type_name(type));
    QK_TRY(qk_check_pointer("dense", dense, qk_type_bytes(type)));
    qk_unpack_arguments arguments = {.plain.k = (int)op->problem.k, .dense = dense, .dense_type = (int)type};
    return launch_unpack(op, packed, &arguments, stream);
}

qk_status qk_pack(qk_op *op, const qk_source *source, void *packed, qk_stream stream) {
    QK_TRY(qk_refuse_experts(op, "qk_pack_expert"));
    return pack(op, source, packed, stream);
}

qk_status qk_unpack(qk_op *op, const void *packed, const qk_source *plain, qk_stream stream) {
    QK_TRY(qk_refuse_experts(op, "qk_unpack_expert"));
    return unpack(op, packed, plain, stream);
}

qk_status qk_dequantize(qk_op *op, const void *packed, qk_type type, void *dense, qk_stream stream) {
    QK_TRY(qk_refuse_experts(op, "qk_dequantize_expert"));
    return dequantize(op, packed, type, dense, stream);
}

/* Each expert is laid out as a plain layer is. */
static qk_status find_expert(const qk_op *op, int64_t expert, const void *packed, void **own) {
    QK_TRY(qk_require_experts(op));
    if (expert < 0 || expert >= op->problem.experts)
        return QK_FAIL(QK_ERR_SIZE, "expert is %" PRId64 ", but the op's run from 0 to %" PRId64, expert,
                       op->problem.experts - 1);
    QK_TRY(qk_check_pointer("packed", packed, 16));
    *own = (char *)packed + expert * op->packing.expert_bytes;
    return QK_OK;
}

qk_status qk_pack_expert(qk_op *op, int64_t expert, const qk_source *source, void *packed, qk_stream stream) {
    void *own = NULL;
    QK_TRY(find_expert(op, expert, packed, &own));
    return pack(op, source, own, stream);
}

qk_status qk_unpack_expert(qk_op *op, int64_t expert, const void *packed, const qk_source *plain, qk_stream stream) {
    void *own = NULL;
    QK_TRY(find_expert(op, expert, packed, &own));
    return unpack(op, own, plain, stream);
}

qk_status qk_dequantize_expert(qk_op *op, int64_t expert, const void *packed, qk_type type, void *dense,
                               qk_stream stream) {
    void *own = NULL;
    QK_TRY(find_expert(op, expert, packed, &own));
    return dequantize(op, own, type, dense, stream);
}
