#include "runtime/op.h"

#include "base/integers.h"
#include "kernel_src/experts/arguments.h"
#include "plan/geometry.h"
#include "qkiln_experts.h"
#include "runtime/binary.h"
#include "runtime/record.h"
#include "runtime/route.h"
#include "runtime/tools.h"

#include <stdlib.h>
#include <xxhash.h>

static qk_status add_kernel(qk_op *op, qk_kernel_kind kind, const qk_tiling_range *range, qk_kernel **kernel) {
    const qk_kernel_spec spec = {.kind = kind, .problem = op->problem, .tiling = range->tiling};
    QK_TRY(qk_kernel_for(op->context, &spec, kernel));
    op->kernels[op->kernel_count++] = (qk_op_kernel){*kernel, range->min_m, range->max_m};
    return QK_OK;
}

static qk_status add_standalone(qk_op *op, qk_standalone standalone, int64_t min_m, qk_kernel **kernel) {
    const qk_kernel_spec spec = {.kind = QK_KERNEL_STANDALONE, .standalone = standalone};
    QK_TRY(qk_kernel_for(op->context, &spec, kernel));
    op->kernels[op->kernel_count++] = (qk_op_kernel){*kernel, min_m, QK_MAX_EXTENT};
    return QK_OK;
}

static qk_status list_routing_kernels(qk_op *op) {
    const qk_standalone group = {.name = "qk_group", .file = "experts/group.cuh"};
    const qk_standalone sort = {.name = "qk_sort_chunks", .file = "experts/sort_chunks.cuh"};
    const qk_standalone join = {.name = "qk_join_chunks", .file = "experts/join_chunks.cuh"};
    const qk_standalone combine = {.name = "qk_combine",
                                   .file = "experts/combine.cuh",
                                   .constants = {{"OUTPUT", "y", (int)op->problem.output, true}}};
    QK_TRY(add_standalone(op, group, 1, &op->group));
    QK_TRY(add_standalone(op, sort, QK_FEW_CHOICES + 1, &op->sort_chunks));
    QK_TRY(add_standalone(op, join, QK_FEW_CHOICES + 1, &op->join_chunks));
    return op->problem.output == QK_INT32 ? QK_OK : add_standalone(op, combine, 1, &op->combine);
}

/* A plan serves a whole bucket of M, so its kernel may be launched from one edge of that to the other. */
static void widen_to_buckets(const qk_problem *problem, qk_tiling_range *range) {
    const int first = qk_bucket_of(problem, range->min_m), last = qk_bucket_of(problem, range->max_m);
    range->min_m = qk_bucket_first(problem, first);
    range->max_m = last < qk_bucket_count(problem) - 1 ? qk_bucket_top(problem, last) : QK_MAX_EXTENT;
}

/* The one list that launches, qk_op_prepare and warm-up all go by. */
static qk_status list_kernels(qk_op *op) {
    const qk_problem *problem = &op->problem;
    const qk_tiling_range always = {.min_m = 0, .max_m = QK_MAX_EXTENT};
    QK_TRY(add_kernel(op, QK_KERNEL_PACK, &always, &op->pack));
    QK_TRY(add_kernel(op, QK_KERNEL_UNPACK, &always, &op->unpack));
    if (qk_partial_sums_limit(problem, 1) > 0) QK_TRY(add_kernel(op, QK_KERNEL_FINISH, &always, &op->finish));
    if (problem->flags & QK_OP_ACT_ORDER) QK_TRY(add_kernel(op, QK_KERNEL_GATHER, &always, &op->gather));
    if (qk_has_8_bit_x(problem)) QK_TRY(add_kernel(op, QK_KERNEL_QUANTIZE_X, &always, &op->quantize_x));
    if (problem->experts) QK_TRY(list_routing_kernels(op));
    const qk_kernel_spec quantize = {.kind = QK_KERNEL_QUANTIZE, .problem = *problem}; /* no server needs it */
    QK_TRY(qk_kernel_for(op->context, &quantize, &op->quantize));
    qk_tiling_range tilings[QK_MAX_TILINGS];
    const int count = qk_list_tilings(&op->problem, &op->context->target, tilings);
    qk_kernel *matmul = NULL;
    for (int i = 0; i < count; i++) {
        widen_to_buckets(problem, &tilings[i]);
        QK_TRY(add_kernel(op, QK_KERNEL_MATMUL, &tilings[i], &matmul));
    }
    return QK_OK;
}

const qk_op_kernel *qk_op_find_tiling(const qk_op *op, const qk_tiling *tiling) {
    for (int i = 0; i < op->kernel_count; i++) {
        const qk_kernel_spec *spec = &op->kernels[i].kernel->spec;
        if (spec->kind == QK_KERNEL_MATMUL && qk_tiling_equal(&spec->tiling, tiling)) return &op->kernels[i];
    }
    return NULL;
}

/* A context without a GPU still shows plans, as for a typical card. */
static int sm_count(const qk_op *op) { return op->context->has_device ? op->context->device.sm_count : 132; }

static qk_status choose_route(const qk_op *op, int bucket, int max_split, qk_route *route) {
    const qk_target *target = &op->context->target;
    route->plan = qk_choose_plan(&op->problem, target, sm_count(op), qk_bucket_top(&op->problem, bucket), max_split);
    const qk_op_kernel *listed = qk_op_find_tiling(op, &route->plan.tiling);
    if (!listed) return QK_FAIL(QK_ERR_UNSUPPORTED, "no kernel for this format fits %s's shared memory", target->name);
    route->kernel = listed->kernel;
    return QK_OK;
}

static qk_status initialise(qk_op *op, const qk_op_desc *desc) {
    QK_TRY(qk_problem_from_desc(desc, &op->problem));
    QK_TRY(qk_choose_backend(&op->problem, &op->context->target));
    op->packing = qk_packing_of(&op->problem);
    QK_TRY(list_kernels(op));
    for (int bucket = 0; bucket < qk_bucket_count(&op->problem); bucket++) {
        QK_TRY(choose_route(op, bucket, QK_MAX_SPLIT, &op->routes[bucket]));
        op->unsplit_routes[bucket] = op->routes[bucket];
        if (qk_needs_finish(op, &op->routes[bucket].plan))
            QK_TRY(choose_route(op, bucket, 1, &op->unsplit_routes[bucket]));
    }
    qk_op_apply_tuning(op);
    return QK_OK;
}

qk_status qk_op_create(qk_context *context, const qk_op_desc *desc, qk_op **op) {
    QK_REQUIRE(op);
    *op = NULL;
    QK_REQUIRE(context);
    qk_op *created = calloc(1, sizeof *created);
    if (!created) return QK_FAIL_MEMORY();
    created->context = context;
    const qk_status status = initialise(created, desc);
    if (status != QK_OK) {
        free(created);
        return status;
    }
    qk_record_op(context, &created->problem);
    *op = created;
    return QK_OK;
}

void qk_op_destroy(qk_op *op) { free(op); }

qk_miss_policy qk_op_blocking_policy(const qk_op *op) {
    return op->context->on_miss == QK_MISS_BACKGROUND ? QK_MISS_COMPILE : op->context->on_miss;
}

size_t qk_packed_size(const qk_op *op) {
    if (!op) return 0;
    return (size_t)(op->problem.experts ? op->problem.experts * op->packing.expert_bytes : op->packing.bytes);
}

size_t qk_expert_stride(const qk_op *op) { return op ? (size_t)op->packing.expert_bytes : 0; }

uint64_t qk_packed_layout_id(const qk_op *op) {
    if (!op) return 0;
    const qk_problem *problem = &op->problem;
    const int64_t fields[] = {problem->n,
                              problem->k,
                              problem->weight,
                              problem->group_size,
                              problem->zeros,
                              problem->scale_type,
                              problem->group_channels,
                              problem->group_count,
                              problem->global_scales,
                              problem->experts,
                              op->packing.x_bytes,
                              qk_gate_rows(problem),
                              (int64_t)(problem->flags & (QK_OP_ACT_ORDER | QK_OP_PAIR_TABLE))};
    return XXH3_64bits(fields, sizeof fields);
}

size_t qk_workspace_size(const qk_op *op, int64_t max_m) { return op ? qk_workspace_limit(&op->problem, max_m) : 0; }

int qk_op_kernel_count(const qk_op *op) { return op ? op->kernel_count : 0; }

static qk_status check_index(const qk_op *op, int index) {
    QK_REQUIRE(op);
    if (index >= 0 && index < op->kernel_count) return QK_OK;
    return QK_FAIL(QK_ERR_SIZE, "index is %d, but the op has %d kernels", index, op->kernel_count);
}

const char *qk_op_kernel_name(const qk_op *op, int index) {
    return check_index(op, index) == QK_OK ? op->kernels[index].kernel->name : NULL;
}

int qk_op_kernel_serves(const qk_op *op, int index, int64_t min_m, int64_t max_m) {
    return check_index(op, index) == QK_OK && min_m <= op->kernels[index].max_m && max_m >= op->kernels[index].min_m;
}

qk_status qk_op_kernel_source(const qk_op *op, int index, char **source) {
    QK_TRY(check_index(op, index));
    QK_REQUIRE(source);
    return qk_kernel_source(&op->kernels[index].kernel->spec, &op->context->target, source);
}

qk_status qk_op_kernel_cached(qk_op *op, int index, int *cached) {
    QK_TRY(check_index(op, index));
    QK_REQUIRE(cached);
    bool found = false;
    QK_TRY(qk_binary_is_cached(op->kernels[index].kernel, &found));
    *cached = found;
    return QK_OK;
}

qk_status qk_op_kernel_compile(qk_op *op, int index) {
    QK_TRY(check_index(op, index));
    return qk_kernel_fetch(op->kernels[index].kernel, QK_FETCH_AHEAD);
}

const qk_problem *qk_op_problem(const qk_op *op) { return &op->problem; }
const qk_target *qk_op_target(const qk_op *op) { return &op->context->target; }
qk_plan qk_op_plan(const qk_op *op, int64_t m) { return op->routes[qk_bucket_of(&op->problem, m)].plan; }

const char *qk_op_plan_kernel(const qk_op *op, const qk_plan *plan) {
    const qk_op_kernel *listed = qk_op_find_tiling(op, &plan->tiling);
    return listed ? listed->kernel->name : NULL;
}

int qk_op_candidates(const qk_op *op, int64_t m, qk_plan plans[QK_MAX_CANDIDATES]) {
    const int count = qk_list_candidates(&op->problem, &op->context->target, sm_count(op), m, plans);
    int kept = 0;
    for (int i = 0; i < count; i++) {
        const qk_route route = {plans[i], qk_op_find_tiling(op, &plans[i].tiling)->kernel};
        if (!route.kernel->ready || qk_clusters_fit(&route)) plans[kept++] = plans[i];
    }
    return kept;
}

qk_plan qk_op_untuned_plan(const qk_op *op, int64_t m) {
    const int64_t top = qk_bucket_top(&op->problem, qk_bucket_of(&op->problem, m));
    qk_plan candidates[QK_MAX_CANDIDATES];
    const int count = qk_op_candidates(op, top, candidates);
    int max_split = 1;
    for (int i = 0; i < count; i++) max_split = (int)qk_max(max_split, candidates[i].split);
    return qk_choose_plan(&op->problem, &op->context->target, sm_count(op), top, max_split);
}
