/* Plans that were measured on a card model, as rows of the cache. */
#include "base/numbers.h"
#include "plan/geometry.h"
#include "runtime/op.h"
#include "runtime/tools.h"

#include <inttypes.h>
#include <stdio.h>

enum { KEY_BYTES = 320 };

static void add_count(char key[KEY_BYTES], const char *name, int64_t count) {
    const size_t length = strlen(key);
    (void)snprintf(key + length, KEY_BYTES - length, " %s=%" PRId64, name, count);
}

/* Stored rows are found by this text, so what it says for an existing kind of problem must never change, and it takes
 * nothing from the packed layout. Fields that seldom change a launch's speed are left out. */
static void problem_key(const qk_op *op, char key[KEY_BYTES]) {
    static const char *const zeros[] = {"none", "constant", "int", "float", "offset"};
    static const char *const backends[] = {"both", "wgmma", "mma"};
    const qk_problem *problem = &op->problem;
    (void)snprintf(key, KEY_BYTES,
                   "n=%" PRId64 " k=%" PRId64 " weight=%s group=%" PRId64
                   " zeros=%s scale=%s act=%s out=%s backend=%s%s%s%s%s",
                   problem->n, problem->k, qk_type_name(problem->weight), problem->group_size, zeros[problem->zeros],
                   qk_type_name(problem->scale_type), qk_type_name(problem->activation), qk_type_name(problem->output),
                   backends[problem->backend], problem->flags & QK_OP_F16_ACCUMULATE ? " accumulate=f16" : "",
                   op->gather ? " act-order" : "", problem->x_scales == QK_X_SCALES_BLOCK ? " x-scales=block" : "",
                   problem->gate ? " gated" : "");
    if (op->gather) add_count(key, "groups", problem->group_count);
    if (problem->group_size != QK_WHOLE_ROW && problem->group_channels > 1)
        add_count(key, "channels", problem->group_channels);
    if (problem->experts) add_count(key, "experts", problem->experts);
}

/* A tuned plan may use only a kernel that warm-up would have made for its M. */
static qk_kernel *kernel_for(const qk_op *op, int64_t m, const qk_plan *plan) {
    const qk_op_kernel *listed = qk_op_find_tiling(op, &plan->tiling);
    if (!listed || m < listed->min_m || m > listed->max_m) return NULL;
    const int64_t most_m = qk_bucket_top(&op->problem, qk_bucket_of(&op->problem, m));
    return qk_plan_fault(&op->problem, &op->context->target, plan, most_m) ? NULL : listed->kernel;
}

static void apply_row(void *user, const qk_tuning_row *row) {
    qk_op *op = user;
    qk_route route = {0};
    if (qk_plan_from_text(row->plan, &route.plan)) route.kernel = kernel_for(op, row->m, &route.plan);
    qk_log(&op->context->logger, route.kernel ? QK_LOG_DEBUG : QK_LOG_INFO,
           "%s the tuned plan \"%s\" for %s m=%" PRId64, route.kernel ? "using" : "this version has no kernel for",
           row->plan, row->problem, row->m);
    if (!route.kernel) return;
    op->routes[qk_bucket_of(&op->problem, row->m)] = route;
    if (route.plan.split == 1) op->unsplit_routes[qk_bucket_of(&op->problem, row->m)] = route;
}

void qk_op_apply_tuning(qk_op *op) {
    if (!op->context->has_device || op->problem.flags & QK_OP_BATCH_INVARIANT) return;
    char key[KEY_BYTES];
    problem_key(op, key);
    qk_cache_each_tuning(op->context->cache, op->context->device.name, key, apply_row, op);
}

qk_status qk_op_store_tuning(qk_op *op, int64_t m, const qk_plan *plan, double microseconds) {
    QK_TRY(qk_context_check_device(op->context));
    if (op->problem.flags & QK_OP_BATCH_INVARIANT)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "a batch-invariant op is never tuned");
    char key[KEY_BYTES], text[QK_PLAN_TEXT_BYTES];
    problem_key(op, key);
    qk_plan_to_text(plan, text);
    if (!kernel_for(op, m, plan))
        return QK_FAIL(QK_ERR_UNSUPPORTED, "the plan \"%s\" cannot serve the bucket of %" PRId64 " tokens", text, m);
    const qk_tuning_row row = {op->context->device.name, key, text,
                               qk_bucket_top(&op->problem, qk_bucket_of(&op->problem, m)), microseconds};
    return qk_cache_put_tuning(op->context->cache, &row);
}
