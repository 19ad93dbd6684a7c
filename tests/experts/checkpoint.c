/* expert_checkpoint MODEL EP_RANK EP_SIZE loads a rank's experts of the first expert layer, as a server would. It
 * prints what the device then holds of each, a line for each op: its weights, and then its bias. */
#include "base/numbers.h"
#include "harness/gpu.h"
#include "qkiln_experts.h"
#include "qkiln_model.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct stack {
    qk_op_desc desc;
    qk_weights_info info;
    qk_op *op;
    void *packed, *bias, *scratch, *dense;
} stack;

static qk_gpu gpu;
static qk_context *context;

static qk_status start_stack(const qk_weights *first, stack *of) {
    of->info = qk_weights_info_default();
    QK_TRY(qk_weights_describe(first, &of->desc, NULL, &of->info));
    QK_TRY(qk_op_create(context, &of->desc, &of->op));
    QK_TRY(qk_gpu_allocate(&gpu, qk_packed_size(of->op), &of->packed));
    QK_TRY(qk_gpu_allocate(&gpu, (size_t)of->desc.experts * of->info.bias_bytes, &of->bias));
    QK_TRY(qk_gpu_allocate(&gpu, (size_t)(of->desc.n * of->desc.k) * sizeof(float), &of->dense));
    return qk_gpu_allocate(&gpu, of->info.scratch_bytes, &of->scratch);
}

static qk_status print_floats(const void *device, qk_type type, size_t bytes) {
    void *host = malloc(bytes + 1);
    const qk_status status = host ? qk_gpu_download(&gpu, host, device, bytes) : QK_FAIL_MEMORY();
    for (size_t i = 0; i * qk_type_bytes(type) < bytes && status == QK_OK; i++)
        printf("%.17g ", qk_load_float(type, host, i));
    free(host);
    return status;
}

static qk_status print_expert(const stack *of, int64_t expert) {
    const size_t bias_bytes = of->info.bias_bytes;
    QK_TRY(qk_dequantize_expert(of->op, expert, of->packed, QK_F32, of->dense, gpu.stream));
    QK_TRY(print_floats(of->dense, QK_F32, (size_t)(of->desc.n * of->desc.k) * sizeof(float)));
    if (bias_bytes)
        QK_TRY(print_floats((char *)of->bias + (size_t)expert * bias_bytes, of->desc.bias_type, bias_bytes));
    putchar('\n');
    return QK_OK;
}

static qk_status load(const qk_model *model, const qk_rank *rank, stack *stacks) {
    qk_expert_layer_info layer = qk_expert_layer_info_default();
    QK_TRY(qk_model_expert_layer_info(model, 0, &layer));
    stacks[0].desc = stacks[1].desc = qk_op_desc_for(0, 0, QK_UINT4, QK_F16);
    stacks[0].desc.experts = stacks[1].desc.experts = layer.experts / rank->ep_size;
    stacks[0].desc.gate = layer.gate;
    stacks[0].desc.flags = layer.gate_flags;
    int64_t held = 0;
    for (int64_t expert = 0; expert < layer.experts; expert++) {
        qk_weights *weights[2];
        QK_TRY(qk_model_read_expert(model, 0, expert, rank, &weights[0], &weights[1]));
        if (!weights[0]) continue;
        for (stack *of = stacks; of < stacks + 2; of++) {
            if (!held) QK_TRY(start_stack(weights[of - stacks], of));
            QK_TRY(qk_weights_pack_expert(weights[of - stacks], of->op, held, of->packed, of->bias, of->scratch,
                                          gpu.stream));
            qk_weights_free(weights[of - stacks]);
        }
        held++;
    }
    for (int64_t i = 0; i < 2 * held; i++) QK_TRY(print_expert(&stacks[i % 2], i / 2));
    return QK_OK;
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    qk_rank rank = qk_rank_for(0, 1);
    qk_model *model = NULL;
    stack stacks[2] = {0};
    rank.ep_rank = strtol(arguments[2], NULL, 10);
    rank.ep_size = strtol(arguments[3], NULL, 10);
    qk_status status = qk_model_open(arguments[1], &model);
    if (status == QK_OK) status = qk_gpu_open(0, &gpu);
    if (status == QK_OK) status = qk_context_create(NULL, &context);
    if (status == QK_OK) status = load(model, &rank, stacks);
    if (status != QK_OK) fprintf(stderr, "%s\n%s\n", qk_last_error(), qk_model_last_error());
    for (const stack *of = stacks; of < stacks + 2; of++) {
        void *const buffers[] = {of->packed, of->bias, of->scratch, of->dense};
        for (size_t i = 0; i < QK_COUNT_OF(buffers); i++) qk_gpu_free(&gpu, buffers[i]);
        qk_op_destroy(of->op);
    }
    qk_context_destroy(context);
    qk_gpu_close(&gpu);
    qk_model_close(model);
    return status != QK_OK;
}
