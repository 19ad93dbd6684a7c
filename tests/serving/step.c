#include "rig.h"

enum { EXPERTS = 2, HIDDEN = 128, TOP_K = 2 };

/* With no gate, so that the two products share their kernels. */
void step_open(step_inputs *inputs, int64_t tokens) {
    rig_open();
    for (int i = 0; i < 2; i++) {
        qk_op *op = NULL;
        inputs->descs[i] = qk_op_desc_for(HIDDEN, HIDDEN, QK_UINT4, QK_F16);
        inputs->descs[i].experts = EXPERTS;
        inputs->descs[i].backend = rig.layer_desc.backend;
        OK(qk_op_create(rig.packer->context, &inputs->descs[i], &op));
        OK(qk_bank_create(&rig.gpu, op, QK_LAYOUT_GPTQ, false, 1 + (uint64_t)i, &inputs->banks[i]));
    }
    const qk_mixture_desc desc = {
        .first = &inputs->banks[0], .second = &inputs->banks[1], .tokens = tokens, .top_k = TOP_K, .seed = 1};
    qk_verdict verdict = {0};
    OK(qk_mixture_create(&desc, &inputs->mixture));
    OK(qk_mixture_check(&inputs->mixture, NULL, &verdict));
    if (verdict.failed) FAIL("%s", verdict.why);
    const qk_gemv_case dense = {.name = "dense", .n = 24, .k = 64, .batch = 2, .exact = true};
    OK(qk_gemv_trial_create(&rig.gpu, rig.packer->context, &dense, &inputs->dense));
    OK(qk_gemv_prepare(inputs->dense.gemv));
}

void step_close(step_inputs *inputs) {
    qk_gemv_trial_free(&inputs->dense);
    qk_mixture_free(&inputs->mixture);
    for (int i = 0; i < 2; i++) {
        qk_op *op = inputs->banks[i].op;
        qk_bank_free(&inputs->banks[i]);
        qk_op_destroy(op);
    }
}

qk_status step_create_handles(const step_inputs *inputs, qk_context *context, step_handles *handles) {
    for (int i = 0; i < 2; i++)
        if (!handles->ops[i]) QK_TRY(qk_op_create(context, &inputs->descs[i], &handles->ops[i]));
    return handles->gemv ? QK_OK : qk_gemv_create(context, &inputs->dense.gemv->desc, &handles->gemv);
}

void step_destroy_handles(step_handles *handles) {
    for (int i = 0; i < 2; i++) qk_op_destroy(handles->ops[i]);
    qk_gemv_destroy(handles->gemv);
    *handles = (step_handles){0};
}

qk_status step_launch(const step_inputs *inputs, const step_handles *handles) {
    qk_bank banks[2] = {inputs->banks[0], inputs->banks[1]};
    qk_mixture mixture = inputs->mixture;
    for (int i = 0; i < 2; i++) banks[i].op = handles->ops[i];
    mixture.desc.first = &banks[0];
    mixture.desc.second = &banks[1];
    QK_TRY(qk_mixture_launch(&mixture, &(qk_stand_ins){0}));
    return qk_gemv_run(handles->gemv, &inputs->dense.args, rig.gpu.stream);
}

void step_clear_outputs(step_inputs *inputs) {
    OK(qk_matrix_poison(&rig.gpu, &inputs->mixture.y));
    OK(qk_gemv_trial_reset(&inputs->dense));
}

void step_expect_outputs(step_inputs *inputs) {
    qk_verdict verdict = {0};
    OK(qk_judge_same(&rig.gpu, &inputs->mixture.y, &inputs->mixture.staged_y, "the layer", &verdict));
    OK(qk_gemv_trial_judge(&inputs->dense, INT32_MAX, &verdict));
    if (verdict.failed) FAIL("%s", verdict.why);
}
