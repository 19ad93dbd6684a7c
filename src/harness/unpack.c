/* Compares what qk_unpack writes with the layer that was packed. */
#include "harness/tensors.h"
#include "harness/trial.h"

#include <inttypes.h>

static bool is_empty_group(const qk_layer *layer, int64_t group) {
    for (int64_t k = 0; layer->g_idx && k < layer->problem.k; k++)
        if (layer->g_idx[k] == group) return false;
    return layer->g_idx != NULL;
}

static void judge_field(const qk_answers *answers, const qk_layer *plain, qk_field field, qk_verdict *verdict) {
    const qk_layer *layer = answers->layer;
    const qk_field_view packed = qk_layer_view(layer, field), unpacked = qk_layer_view(plain, field);
    const bool of_groups = field == QK_FIELD_SCALE || field == QK_FIELD_ZERO;
    for (int64_t i = 0; i < qk_answers_row_count(answers) && !verdict->failed; i++) {
        const int64_t row = qk_answers_row(answers, i) / (of_groups ? layer->problem.group_channels : 1);
        for (int64_t column = 0; column < packed.shape.columns; column++) {
            const uint32_t wanted = qk_read_field(&packed, row, column), got = qk_read_field(&unpacked, row, column);
            if (got != wanted && !(of_groups && is_empty_group(layer, column)))
                qk_verdict_fail(verdict, "%s [%" PRId64 ",%" PRId64 "] came back as 0x%x, not 0x%x", packed.shape.name,
                                row, column, got, wanted);
        }
    }
}

/* Tables, global scales and bitsandbytes' super_scales, which every layout stores alike. */
static void judge_floats(const qk_layer *layer, const qk_layer *plain, const qk_source_sizes *sizes,
                         qk_verdict *verdict) {
    const qk_source_sizes floats = {.table = sizes->table,
                                    .super_scales = layer->scale_table ? sizes->super_scales : 0,
                                    .scale_table = sizes->scale_table,
                                    .global_scales = sizes->global_scales};
    qk_source packed = qk_layer_source(layer), unpacked = qk_layer_source(plain);
    const qk_tensor_slots wanted = qk_slots_of(&packed, &floats), got = qk_slots_of(&unpacked, NULL);
    for (int i = 0; i < QK_TENSORS; i++)
        if (wanted.at[i].bytes && memcmp(*wanted.at[i].pointer, *got.at[i].pointer, wanted.at[i].bytes) != 0)
            qk_verdict_fail(verdict, "%s came back changed", wanted.at[i].name);
}

static qk_status unpack_and_judge(const qk_trial *trial, const qk_layer *plain, qk_guarded *buffers,
                                  qk_verdict *verdict) {
    const qk_layer *layer = trial->answers.layer;
    qk_source_sizes sizes;
    QK_TRY(qk_source_sizes_of(&layer->problem, QK_LAYOUT_PLAIN, &sizes));
    qk_source host = qk_layer_source(plain), device = qk_source_for(QK_LAYOUT_PLAIN, NULL, NULL, NULL);
    device.part_rows = qk_layer_source(layer).part_rows;
    const qk_tensor_slots on_host = qk_slots_of(&host, &sizes), on_device = qk_slots_of(&device, NULL);
    for (int i = 0; i < QK_TENSORS; i++) {
        QK_TRY(qk_guarded_create(trial->gpu, on_host.at[i].bytes, false, &buffers[i]));
        *on_device.at[i].pointer = buffers[i].data;
    }
    QK_TRY(qk_unpack(trial->op, trial->packed.data, &device, trial->gpu->stream));
    for (int i = 0; i < QK_TENSORS; i++) {
        QK_TRY(qk_gpu_download(trial->gpu, (void *)*on_host.at[i].pointer, buffers[i].data, buffers[i].bytes));
        QK_TRY(qk_judge_guards(trial->gpu, &buffers[i], on_host.at[i].name, verdict));
    }
    for (qk_field field = 0; field < QK_FIELDS; field++) judge_field(&trial->answers, plain, field, verdict);
    judge_floats(layer, plain, &sizes, verdict);
    return QK_OK;
}

qk_status qk_trial_check_unpack(const qk_trial *trial, qk_verdict *verdict) {
    qk_layer plain;
    qk_guarded buffers[QK_TENSORS] = {0};
    qk_status status = qk_layer_blank(&trial->answers.layer->problem, QK_LAYOUT_PLAIN, &plain);
    if (status == QK_OK) status = unpack_and_judge(trial, &plain, buffers, verdict);
    for (int i = 0; i < QK_TENSORS; i++) qk_guarded_free(trial->gpu, &buffers[i]);
    qk_layer_free(&plain);
    return status;
}
