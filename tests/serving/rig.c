#include "rig.h"

rig_state rig;

static qk_trial_desc trial_desc(uint64_t seed) {
    return (qk_trial_desc){.inputs = {.seed = seed, .max_m = MANY, .bias = true}};
}

void open_device(int ordinal) {
    OK(qk_gpu_open(ordinal, &rig.gpu));
    if (rig.gpu.simulated) qk_sim_control_open(&rig.sim);
}

void rig_open_with(qk_context_desc packer) {
    if (!rig.gpu.context) open_device(0);
    rig.packer = server_open(packer);
    const qk_trial_desc desc = trial_desc(1);
    OK(qk_layer_random(qk_op_problem(rig.packer->op), QK_LAYOUT_GPTQ, QK_VALUES_EXACT, 1, &rig.layer));
    OK(qk_trial_create(&rig.gpu, rig.packer->op, &rig.layer, &desc, &rig.trial));
}

void rig_open(void) { rig_open_with(stock_desc()); }

void rig_close(void) {
    const bool simulated = rig.gpu.simulated;
    if (rig.packer) qk_trial_free(&rig.trial);
    qk_layer_free(&rig.layer);
    server_close(rig.packer);
    qk_gpu_close(&rig.gpu);
    rig.packer = NULL;
    rig.layer = (qk_layer){0};
    for (int alive = QK_SIM_LIBRARIES; simulated && alive <= QK_SIM_CONTEXT_REFERENCES; alive++)
        if (rig.sim.count((qk_sim_counter)alive) != (alive == QK_SIM_LIBRARIES ? rig.lost_libraries : 0))
            FAIL("objects of qk_sim_counter %d were leaked", alive);
}

qk_status multiply(const server *s, int64_t m) {
    const qk_args args = qk_trial_args(&rig.trial, m);
    return qk_matmul(s->op, &args, rig.gpu.stream);
}

void clear_output(int64_t m) { OK(qk_mirror_reset(&rig.gpu, &rig.trial.y, m)); }

qk_status judge_output(qk_trial *trial, int64_t m) {
    qk_verdict verdict = {0};
    QK_TRY(qk_mirror_fetch(trial->gpu, &trial->y));
    qk_judge_product(&trial->answers, &trial->y.image, trial->desc.inputs.max_m - m, &verdict);
    return verdict.failed ? QK_FAIL(QK_ERR_MALFORMED, "at m=%d: %s", (int)m, verdict.why) : QK_OK;
}

void expect_output(int64_t m) { OK(judge_output(&rig.trial, m)); }

void expect_product(const server *s, int64_t m) {
    clear_output(m);
    OK(multiply(s, m));
    expect_output(m);
}

void lane_open(lane *opened, qk_op *op, uint64_t seed) {
    const qk_trial_desc desc = trial_desc(seed);
    OK(qk_gpu_open(0, &opened->gpu));
    OK(qk_trial_create(&opened->gpu, rig.packer->op, &rig.layer, &desc, &opened->trial));
    opened->trial.op = op;
}

void lane_close(lane *opened) {
    qk_trial_free(&opened->trial);
    qk_gpu_close(&opened->gpu);
}
