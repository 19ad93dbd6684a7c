#include "runtime/gemv.h"

#include "runtime/launch.h"

#include <inttypes.h>
#include <stdlib.h>

enum { ELEMENT_BYTES = 2, LOAD_BYTES = 16, FIRST_CAPABILITY_WITH_CLUSTERS = 90 };

static qk_status find_kernels(qk_context *context, qk_type type, qk_gemv_layout layout, qk_kernel **kernels) {
    for (int i = 0; i < QK_GEMV_KERNELS; i++) {
        const qk_kernel_spec spec = {.kind = QK_KERNEL_STANDALONE,
                                     .standalone = {.name = "qk_gemv",
                                                    .file = "gemv/kernel.cuh",
                                                    .constants = {{"ELEMENT", "", (int)type, true},
                                                                  {"ROWS_ARE_K", "kn", layout == QK_GEMV_KN, false},
                                                                  {"ROWS_ALIGNED", "wide", i == QK_GEMV_WIDE, false}},
                                                    .any_shared_bytes = true}};
        QK_TRY(qk_kernel_for(context, &spec, &kernels[i]));
    }
    return QK_OK;
}

qk_status qk_all_gemv_kernels(qk_context *context, qk_kernel *kernels[QK_ALL_GEMV_KERNELS]) {
    for (int i = 0; i < QK_ALL_GEMV_KERNELS / QK_GEMV_KERNELS; i++)
        QK_TRY(find_kernels(context, i / 2 ? QK_BF16 : QK_F16, i % 2 ? QK_GEMV_KN : QK_GEMV_NK,
                            &kernels[i * QK_GEMV_KERNELS]));
    return QK_OK;
}

qk_status qk_gemv_create(qk_context *context, const qk_gemv_desc *desc, qk_gemv **gemv) {
    QK_REQUIRE(gemv);
    *gemv = NULL;
    QK_REQUIRE(context);
    qk_gemv made = {.context = context};
    QK_TRY(qk_gemv_read_desc(desc, &made.desc));
    QK_TRY(find_kernels(context, made.desc.type, made.desc.layout, made.kernels));
    *gemv = malloc(sizeof made);
    if (!*gemv) return QK_FAIL_MEMORY();
    **gemv = made;
    return QK_OK;
}

void qk_gemv_destroy(qk_gemv *gemv) { free(gemv); }

/* A context that has only part of a card may lack the SMs for the largest cluster. */
static qk_status learn_max_split(qk_gemv *gemv, const qk_kernel *loaded) {
    if (gemv->max_split) return QK_OK;
    int most = 1;
    if (gemv->context->target.capability >= FIRST_CAPABILITY_WITH_CLUSTERS)
        QK_TRY(qk_device_max_cluster(&gemv->context->device, loaded->loaded.function, QK_GEMV_THREADS,
                                     QK_GEMV_SHARED_BYTES, QK_GEMV_MAX_SPLIT, &most));
    gemv->max_split = most;
    return QK_OK;
}

qk_status qk_gemv_prepare(qk_gemv *gemv) {
    QK_REQUIRE(gemv);
    const bool has_device = gemv->context->has_device;
    if (has_device) QK_TRY(qk_context_check_device(gemv->context));
    for (int i = 0; i < QK_GEMV_KERNELS; i++) {
        QK_TRY(qk_kernel_fetch(gemv->kernels[i], QK_FETCH_AHEAD));
        if (has_device) QK_TRY(qk_kernel_load(gemv->kernels[i], false));
    }
    return has_device ? learn_max_split(gemv, gemv->kernels[QK_GEMV_WIDE]) : QK_OK;
}

static bool all_aligned(const void *first, int64_t stride, int64_t count) {
    return (uintptr_t)first % LOAD_BYTES == 0 && (count <= 1 || stride * ELEMENT_BYTES % LOAD_BYTES == 0);
}

static bool has_aligned_rows(const qk_gemv_desc *desc, const qk_gemv_args *args) {
    return all_aligned(args->matrix, args->row_stride, desc->layout == QK_GEMV_KN ? args->k : args->n) &&
           all_aligned(args->matrix, args->matrix_stride, args->matrix_count);
}

/* The narrow kernel can stand in for the wide one during a background compile, but not the reverse. */
static qk_status find_ready_kernel(const qk_gemv *gemv, const qk_gemv_args *args, qk_kernel **kernel) {
    qk_context *context = gemv->context;
    qk_kernel *narrow = gemv->kernels[QK_GEMV_NARROW];
    *kernel = has_aligned_rows(&gemv->desc, args) ? gemv->kernels[QK_GEMV_WIDE] : narrow;
    if (context->on_miss != QK_MISS_BACKGROUND) return qk_kernel_require(*kernel, context->on_miss);
    if (!narrow->ready) return qk_kernel_require(*kernel, QK_MISS_COMPILE);
    const qk_status status = qk_kernel_require(*kernel, QK_MISS_BACKGROUND);
    if (status != QK_ERR_NOT_CACHED) return status;
    context->counters[QK_COUNTER_STAND_IN_LAUNCHES]++;
    *kernel = narrow;
    return QK_OK;
}

static qk_gemv_shape shape_of(const qk_gemv_desc *desc, const qk_gemv_args *args) {
    return (qk_gemv_shape){desc->layout, args->n, args->k, args->batch, args->indices != NULL};
}

/* Only the length of a row is kept, as a server's other requests change the batch and pad the rows. */
static qk_gemv_shape typical_shape(const qk_gemv_desc *desc, const qk_gemv_args *args) {
    enum { ROWS = 4096, BATCH = 8 };
    const bool rows_are_k = desc->layout == QK_GEMV_KN;
    return (qk_gemv_shape){desc->layout, rows_are_k ? args->n : ROWS, rows_are_k ? ROWS : args->k, BATCH, false};
}

qk_gemv_plan qk_gemv_plan_for(const qk_gemv *gemv, const qk_gemv_args *args) {
    const bool invariant = gemv->desc.flags & QK_GEMV_BATCH_INVARIANT;
    const qk_gemv_shape shape = invariant ? typical_shape(&gemv->desc, args) : shape_of(&gemv->desc, args);
    return qk_gemv_choose(&shape, gemv->context->device.sm_count, gemv->max_split);
}

static bool overlaps(const qk_gemv *gemv, const qk_gemv_args *args) {
    return gemv->context->target.has_overlap && !(args->flags & QK_ARGS_NO_OVERLAP);
}

qk_gemv_arguments qk_gemv_kernel_arguments(const qk_gemv *gemv, const qk_gemv_args *args, qk_gemv_plan plan) {
    const qk_gemv_desc *desc = &gemv->desc;
    const bool starts_early = overlaps(gemv, args) && !args->indices;
    const qk_gemv_shape shape = shape_of(desc, args);
    return (qk_gemv_arguments){.matrix = args->matrix,
                               .x = args->x,
                               .indices = (const char *)args->indices,
                               .y = args->y,
                               .row_bytes = args->row_stride * ELEMENT_BYTES,
                               .matrix_bytes = args->matrix_stride * ELEMENT_BYTES,
                               .x_bytes = args->x_stride * ELEMENT_BYTES,
                               .y_stride = args->y_stride,
                               .bias = {args->bias, args->bias_stride, (int)desc->bias_type},
                               .residual = {args->residual, args->residual_stride, (int)desc->output},
                               .mask = {args->mask, args->mask_stride, (int)desc->mask_type},
                               .n = (int)args->n,
                               .k = (int)args->k,
                               .batch = (int)args->batch,
                               .matrix_count = (int)args->matrix_count,
                               .output = (int)desc->output,
                               .x_aligned = all_aligned(args->x, args->x_stride, args->batch),
                               .k_lanes_log2 = plan.k_lanes_log2,
                               .split_log2 = plan.split_log2,
                               .n_blocks = (int)qk_gemv_n_blocks(&shape, plan),
                               .pace = qk_gemv_pace_for(&shape, plan, gemv->context->device.sm_count, starts_early),
                               .scalar = (float)args->scalar,
                               .lower_clamp = (float)args->lower_clamp};
}

static qk_status launch(const qk_gemv *gemv, const qk_kernel *kernel, const qk_gemv_args *args, qk_gemv_plan plan,
                        qk_stream stream) {
    const qk_context *context = gemv->context;
    const qk_gemv_shape shape = shape_of(&gemv->desc, args);
    const bool paired = qk_gemv_is_paired(&shape, plan, context->device.sm_count);
    const int over_a_third = context->target.shared_bytes / 3 + 2048;
    const qk_grid grid = {.blocks = qk_gemv_blocks(&shape, plan),
                          .threads = QK_GEMV_THREADS,
                          .shared_bytes = paired ? over_a_third : QK_GEMV_SHARED_BYTES,
                          .cluster = 1 << plan.split_log2,
                          .overlap = overlaps(gemv, args)};
    if (grid.blocks > INT32_MAX)
        return QK_FAIL(QK_ERR_OVERFLOW, "batch is %" PRId64 ", which with n %" PRId64 " is too much for one launch",
                       args->batch, args->n);
    qk_gemv_arguments arguments = qk_gemv_kernel_arguments(gemv, args, plan);
    void *parameters[] = {&arguments};
    qk_launch configured;
    qk_launch_configure(&configured, kernel, &grid, stream);
    return QK_CUDA(context->device.driver, LaunchKernelEx, &configured.config, configured.function, parameters, NULL);
}

qk_status qk_gemv_run_with_plan(qk_gemv *gemv, const qk_gemv_plan *plan, const qk_gemv_args *args, qk_stream stream) {
    QK_REQUIRE(gemv);
    qk_gemv_args settled;
    QK_TRY(qk_gemv_read_args(&gemv->desc, args, &settled));
    if (settled.n == 0 || settled.batch == 0) return QK_OK;
    qk_kernel *kernel = NULL;
    QK_TRY(qk_context_check_device(gemv->context));
    QK_TRY(find_ready_kernel(gemv, &settled, &kernel));
    QK_TRY(learn_max_split(gemv, kernel));
    return launch(gemv, kernel, &settled, plan ? *plan : qk_gemv_plan_for(gemv, &settled), stream);
}

qk_status qk_gemv_run(qk_gemv *gemv, const qk_gemv_args *args, qk_stream stream) {
    return qk_gemv_run_with_plan(gemv, NULL, args, stream);
}
