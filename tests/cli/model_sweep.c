/* model_sweep MODEL RANKS MOST packs made-up weights for each op of a model, and runs it at every M up to MOST. It
 * fails if anything is compiled. */
#include "base/clock.h"
#include "harness/gpu.h"
#include "harness/layer.h"
#include "qkiln_model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct sweep {
    qk_gpu gpu;
    qk_context *context;
    int64_t most;
} sweep;

enum { WEIGHTS, X, Y, WORKSPACE, BUFFERS };

static qk_status run_op(const sweep *all, qk_op *op, const qk_layer *layer, void **device) {
    const size_t tokens_bytes = 2 * (size_t)all->most;
    const size_t bytes[BUFFERS] = {qk_packed_size(op), tokens_bytes * (size_t)layer->problem.k,
                                   tokens_bytes * (size_t)layer->problem.n, qk_workspace_size(op, all->most)};
    const qk_source source = qk_layer_source(layer);
    for (int i = 0; i < BUFFERS; i++) QK_TRY(qk_gpu_allocate(&all->gpu, bytes[i], &device[i]));
    QK_TRY(qk_gpu_fill(&all->gpu, device[X], 0, bytes[X]));
    QK_TRY(qk_gpu_pack(&all->gpu, op, &source, device[WEIGHTS]));
    qk_args args = qk_args_for(0, device[X], device[WEIGHTS], device[Y]);
    args.workspace = device[WORKSPACE];
    args.workspace_bytes = bytes[WORKSPACE];
    for (args.m = 1; args.m <= all->most; args.m++) QK_TRY(qk_matmul(op, &args, all->gpu.stream));
    return qk_gpu_wait(&all->gpu);
}

static qk_status visit(void *user, const qk_op_desc *desc, qk_role role, const char *name) {
    const sweep *all = user;
    void *device[BUFFERS] = {0};
    qk_problem problem;
    qk_layer layer = {0};
    qk_op *op = NULL;
    (void)role;
    const double start = qk_seconds();
    QK_TRY(qk_problem_from_desc(desc, &problem));
    QK_TRY(qk_op_create(all->context, desc, &op));
    qk_status status = qk_layer_random(&problem, QK_LAYOUT_ROWS, QK_VALUES_EXACT, 1, &layer);
    if (status == QK_OK) status = run_op(all, op, &layer, device);
    printf("%s: %" PRId64 " x %" PRId64 ", in %.1f s\n", name, desc->n, desc->k, qk_seconds() - start);
    for (int i = 0; i < BUFFERS; i++) qk_gpu_free(&all->gpu, device[i]);
    qk_layer_free(&layer);
    qk_op_destroy(op);
    return status;
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    sweep all = {.most = strtol(arguments[3], NULL, 10)};
    qk_model *model = NULL;
    int64_t compiles = 0;
    qk_status status = qk_model_open(arguments[1], &model);
    if (status == QK_OK) status = qk_gpu_open(0, &all.gpu);
    if (status == QK_OK) status = qk_context_create(NULL, &all.context);
    if (status == QK_OK) status = qk_model_each_op(model, strtol(arguments[2], NULL, 10), 1, visit, &all);
    if (status == QK_OK) status = qk_context_counter(all.context, QK_COUNTER_COMPILES, &compiles);
    if (status == QK_OK) printf("every M up to %" PRId64 " ran, with %" PRId64 " compiles\n", all.most, compiles);
    else fprintf(stderr, "%s\n%s\n", qk_last_error(), qk_model_last_error());
    qk_context_destroy(all.context);
    qk_gpu_close(&all.gpu);
    qk_model_close(model);
    return status != QK_OK || compiles;
}
