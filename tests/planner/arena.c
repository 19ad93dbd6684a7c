#include "arena.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/floor.h"
#include "harness/layer.h"
#include "problem/packed.h"
#include "qkiln_experts.h"

static const size_t weight_bytes = (size_t)24 << 30, x_bytes = 1 << 30, y_bytes = (size_t)2 << 30;
enum { SMALL_BYTES = 64 << 20, CACHE_CLEARING_BYTES = 100 << 20, X_PERIOD = 262136 };

static qk_status create_x(arena *room, qk_type type, void **x) {
    static uint16_t host[X_PERIOD];
    for (size_t i = 0; i < X_PERIOD; i++) qk_store_float(type, host, i, qk_random_real(&room->random));
    QK_TRY(qk_gpu_allocate(room->gpu, x_bytes, x));
    QK_TRY(qk_gpu_upload(room->gpu, *x, host, sizeof host));
    return qk_gpu_repeat(room->gpu, *x, sizeof host, x_bytes);
}

qk_status arena_create(const qk_gpu *gpu, qk_context *context, arena *made) {
    *made = (arena){.gpu = gpu, .context = context, .random = {1}};
    QK_TRY(qk_gpu_allocate(gpu, weight_bytes, &made->weights));
    QK_TRY(qk_gpu_allocate(gpu, y_bytes, &made->y));
    QK_TRY(qk_gpu_allocate(gpu, 2 * x_bytes, &made->workspace));
    QK_TRY(qk_gpu_allocate(gpu, SMALL_BYTES, &made->sample));
    QK_TRY(qk_gpu_allocate(gpu, SMALL_BYTES, &made->offsets));
    QK_TRY(qk_gpu_allocate(gpu, SMALL_BYTES, &made->x_scales));
    QK_TRY(qk_gpu_fill(gpu, made->x_scales, 0x3c, SMALL_BYTES)); /* about 0.01 */
    QK_TRY(create_x(made, QK_F16, &made->x_f16));
    QK_TRY(create_x(made, QK_BF16, &made->x_bf16));
    return qk_floor_load(context, &made->floor);
}

/* One tile's width of random channels. */
static qk_status pack_sample(const arena *room, const qk_problem *problem, qk_packing *packing) {
    qk_op_desc desc = *problem;
    desc.n = QK_TILE_N;
    desc.experts = 0;
    desc.backend = QK_BACKEND_MMA; /* the same layout, and far fewer plans to weigh */
    qk_op *op = NULL;
    QK_TRY(qk_op_create(room->context, &desc, &op));
    *packing = qk_packing_of(qk_op_problem(op));
    qk_layer layer = {0};
    qk_status status = qk_layer_random(qk_op_problem(op), QK_LAYOUT_PLAIN, QK_VALUES_RANDOM, 1, &layer);
    if (status == QK_OK) {
        const qk_source source = qk_layer_source(&layer);
        status = qk_gpu_pack(room->gpu, op, &source, room->sample);
    }
    qk_layer_free(&layer);
    qk_op_destroy(op);
    return status;
}

/* Each region of the packed layout repeats the sample's. */
static qk_status fill_matrix(const arena *room, const qk_problem *problem) {
    const qk_packing whole = qk_packing_of(problem);
    qk_packing part;
    QK_TRY(pack_sample(room, problem, &part));
    const int64_t to[] = {0, whole.factors_at, whole.rows_at, whole.table_at, whole.order_at, whole.bytes};
    const int64_t from[] = {0, part.factors_at, part.rows_at, part.table_at, part.order_at, part.bytes};
    for (size_t i = 0; i + 1 < QK_COUNT_OF(to); i++) {
        char *region = (char *)room->weights + to[i];
        const size_t period = (size_t)(from[i + 1] - from[i]);
        if (period) QK_TRY(qk_gpu_copy(room->gpu, region, (char *)room->sample + from[i], period));
        QK_TRY(qk_gpu_repeat(room->gpu, region, period, (size_t)(to[i + 1] - to[i])));
    }
    return qk_gpu_repeat(room->gpu, room->weights, (size_t)whole.expert_bytes,
                         (size_t)(problem->experts * whole.expert_bytes));
}

static qk_status route(arena *room, int64_t experts, int64_t rows, int64_t *touched) {
    int32_t offsets[QK_MAX_EXPERTS + 1] = {0};
    *touched = 0;
    for (int64_t row = 0; row < rows; row++) *touched += offsets[qk_random_between(&room->random, 1, experts)]++ == 0;
    for (int64_t expert = 0; expert < experts; expert++) offsets[expert + 1] += offsets[expert];
    return qk_gpu_upload(room->gpu, room->offsets, offsets, sizeof offsets);
}

qk_status arena_pose(arena *room, qk_op *op, int64_t m, posed_layer *layer) {
    const qk_problem *problem = qk_op_problem(op);
    int64_t touched = 1;
    if (problem->experts) QK_TRY(route(room, problem->experts, m, &touched));
    const qk_rotation copies = {.data = room->weights,
                                .pitch = (size_t)qk_round_up((int64_t)qk_packed_size(op), 1024),
                                .copies =
                                    qk_rotation_copies(room->gpu, (size_t)(touched * qk_packing_of(problem).bytes))};
    if (copies.pitch * (size_t)copies.copies > weight_bytes || (size_t)(2 * m * problem->k) > x_bytes ||
        (size_t)(2 * m * problem->n) > y_bytes)
        return QK_FAIL(QK_ERR_SIZE, "the layer is too large for the arena");
    *layer = (posed_layer){
        op, qk_args_for(m, problem->activation == QK_BF16 ? room->x_bf16 : room->x_f16, NULL, room->y), copies};
    layer->args.workspace_bytes = qk_workspace_size(op, m);
    if (layer->args.workspace_bytes) layer->args.workspace = room->workspace;
    if (problem->x_scales) layer->args.x_scales = room->x_scales;
    QK_TRY(fill_matrix(room, problem));
    QK_TRY(qk_rotation_spread(room->gpu, &copies));
    return qk_gpu_wait(room->gpu);
}

qk_status arena_launch(const arena *room, const posed_layer *layer, const qk_plan *plan, int copy) {
    qk_args args = layer->args;
    args.weights = qk_rotation_at(&layer->copies, copy);
    if (!qk_op_problem(layer->op)->experts) return qk_matmul_with_plan(layer->op, plan, &args, room->gpu->stream);
    return qk_matmul_grouped_with_plan(layer->op, plan, &args, room->offsets, room->gpu->stream);
}

qk_status arena_clear_cache(const arena *room) {
    const char *end = (const char *)room->x_f16 + x_bytes;
    return qk_floor_launch(room->gpu, room->floor, end - CACHE_CLEARING_BYTES, CACHE_CLEARING_BYTES, room->sample,
                           false);
}
