#include "runtime/source.h"

#include "base/numbers.h"
#include "runtime/launch.h"

#include <inttypes.h>

/* The alignment of codes and of integer zeros. */
static size_t stream_alignment(qk_layout layout) {
    const bool bytes = layout == QK_LAYOUT_PLAIN || layout == QK_LAYOUT_ROWS || layout >= QK_LAYOUT_BITSANDBYTES;
    return bytes ? 1 : 4;
}

static qk_status read_source(const qk_op *op, const qk_source *source, bool partial, qk_source *settled,
                             qk_source_sizes *sizes) {
    QK_REQUIRE(op);
    QK_REQUIRE(source);
    const qk_problem *problem = &op->problem;
    *settled = qk_source_for(QK_LAYOUT_PLAIN, NULL, NULL, NULL);
    QK_TRY(qk_read_struct("qk_source", source, settled, offsetof(qk_source, zeros), sizeof *settled));
    QK_TRY(qk_source_sizes_of(problem, settled->layout, sizes));
    const size_t stream = stream_alignment(settled->layout), scale = qk_type_bytes(problem->scale_type);
    const size_t super = problem->scale_type == QK_LUT8 ? 4 : 2;
    const struct {
        const char *name;
        const void *pointer;
        size_t size, alignment;
    } tensors[] = {
        {"source.codes", settled->codes, sizes->codes, stream},
        {"source.scales", settled->scales, sizes->scales, scale},
        {"source.zeros", settled->zeros, sizes->zeros, problem->zeros == QK_ZEROS_INT ? stream : scale},
        {"source.table", settled->table, sizes->table, 4},
        {"source.super_scales", settled->super_scales, sizes->super_scales, super},
        {"source.super_zeros", settled->super_zeros, sizes->super_zeros, super},
        {"source.scale_table", settled->scale_table, sizes->scale_table, 4},
        {"source.global_scales", settled->global_scales, sizes->global_scales, 4},
    };
    for (size_t i = 0; i < QK_COUNT_OF(tensors); i++)
        if (tensors[i].size && (tensors[i].pointer || !partial))
            QK_TRY(qk_check_pointer(tensors[i].name, tensors[i].pointer, tensors[i].alignment));
    return QK_OK;
}

qk_status qk_read_source(const qk_op *op, const qk_source *source, qk_source *settled, qk_source_sizes *sizes) {
    return read_source(op, source, false, settled, sizes);
}

qk_status qk_read_partial_source(const qk_op *op, const qk_source *source, qk_source *settled, qk_source_sizes *sizes) {
    return read_source(op, source, true, settled, sizes);
}

qk_status qk_part_ends(const qk_problem *problem, const qk_source *source, int ends[QK_MAX_GLOBAL_SCALES]) {
    const int64_t parts = problem->global_scales;
    int64_t end = 0;
    for (int part = 0; part < parts; part++) {
        const int64_t rows = source->part_rows ? source->part_rows[part] : problem->n / parts;
        if (rows < 1 || rows > problem->n)
            return QK_FAIL(QK_ERR_SIZE, "part_rows[%d] is %" PRId64 ", but n is %" PRId64, part, rows, problem->n);
        end += rows;
        ends[part] = (int)(end < problem->n ? end : problem->n);
    }
    if (parts == 0 || end == problem->n) return QK_OK;
    return QK_FAIL(QK_ERR_SIZE,
                   "the %" PRId64 " parts with global scales hold %" PRId64 " rows, but n is %" PRId64
                   ": give their sizes in part_rows",
                   parts, end, problem->n);
}
