/* Into the packed layout, and out of it. */
#include "base/integers.h"
#include "base/numbers.h"
#include "runtime/launch.h"

/* These kernels loop over their work, so the grid need only fill the card. */
static qk_status launch_helper(const qk_op *op, const qk_kernel *kernel, int64_t threads, const void *arguments,
                               size_t size, qk_stream stream) {
    const qk_grid grid = {.blocks = qk_min(qk_ceil_div(threads, QK_HELPER_THREADS), 1 << 16),
                          .threads = QK_HELPER_THREADS};
    qk_launch launch;
    memcpy(launch.arguments, arguments, size);
    qk_launch_configure(&launch, kernel, &grid, stream);
    return qk_launch_run(op, &launch);
}

static qk_status check_source(const qk_problem *problem, const qk_source *source) {
    qk_source_sizes sizes;
    QK_TRY(qk_source_sizes_of(problem, source->layout, &sizes));
    const size_t word = source->layout == QK_LAYOUT_PLAIN ? 1 : 4;
    QK_TRY(qk_check_pointer("source.codes", source->codes, word));
    QK_TRY(qk_check_pointer("source.scales", source->scales, qk_type_bytes(problem->scale_type)));
    return sizes.zeros ? qk_check_pointer("source.zeros", source->zeros, word) : QK_OK;
}

qk_status qk_pack(qk_op *op, const qk_source *source, void *packed, qk_stream stream) {
    QK_REQUIRE(op);
    QK_REQUIRE(source);
    const qk_problem *problem = &op->problem;
    qk_source from = qk_source_for(QK_LAYOUT_PLAIN, NULL, NULL, NULL);
    QK_TRY(qk_read_struct("qk_source", source, &from, offsetof(qk_source, zeros), sizeof from));
    QK_TRY(check_source(problem, &from));
    QK_TRY(qk_check_pointer("packed", packed, 16));
    QK_TRY(qk_context_check_device(op->context));
    QK_TRY(qk_kernel_require(op->pack, qk_op_blocking_policy(op)));
    qk_pack_arguments arguments = {
        .codes = from.codes,
        .scales = from.scales,
        .zeros = from.zeros,
        .packed = packed,
        .words = op->packing.bytes / 4,
        .layout = (int)from.layout,
        .n = (int)problem->n,
        .k = (int)problem->k,
        .n_tiles = op->packing.n_tiles,
        .k_tiles = op->packing.k_tiles,
        .group_size = (int)(problem->group_size == QK_WHOLE_ROW ? problem->k : problem->group_size),
        .groups = (int)qk_group_count(problem),
    };
    QK_TRY(launch_helper(op, op->pack, arguments.words, &arguments, sizeof arguments, stream));
    /* A matmul reads its weights before the kernel ahead of it has flushed its writes. An empty launch in between
     * starts only once the packing is complete. */
    arguments.words = 0;
    return launch_helper(op, op->pack, 1, &arguments, sizeof arguments, stream);
}

qk_status qk_dequantize(qk_op *op, const void *packed, qk_type type, void *dense, qk_stream stream) {
    QK_REQUIRE(op);
    if (!qk_type_name(type)) return QK_FAIL(QK_ERR_ENUM, "type is %d, which is no qk_type", (int)type);
    if (type != QK_F16 && type != QK_BF16 && type != QK_F32)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "type cannot be %s: use f16, bf16 or f32", qk_type_name(type));
    QK_TRY(qk_check_pointer("packed", packed, 16));
    QK_TRY(qk_check_pointer("dense", dense, qk_type_bytes(type)));
    QK_TRY(qk_context_check_device(op->context));
    QK_TRY(qk_kernel_require(op->dequantize, qk_op_blocking_policy(op)));
    const qk_dequantize_arguments arguments = {qk_packed_weights_at(op, packed), dense, (int)type, (int)op->problem.n,
                                               (int)op->problem.k};
    const int64_t strips = (int64_t)op->packing.n_tiles * op->packing.k_tiles * QK_TILE_STRIPS;
    return launch_helper(op, op->dequantize, strips * 32, &arguments, sizeof arguments, stream);
}
