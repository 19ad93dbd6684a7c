/* test_gemv [PATTERN]: the dense GEMV on a GPU, or with smaller shapes on the simulator. */
#include "rig.h"

#include <inttypes.h>
#include <stdio.h>

enum { EXIT_SKIPPED = 77, CHECKED_PRODUCTS = 1 << 21 };

struct rig rig;

qk_gemv_trial *start(const qk_gemv_case *of) {
    qk_gemv_trial_free(&rig.trial);
    OK(qk_gemv_trial_create(&rig.gpu, rig.own_context ? rig.own_context : rig.context, of, &rig.trial));
    return &rig.trial;
}

void use_own_context(qk_miss_policy policy, bool with_cache) {
    qk_context_desc desc = qk_context_desc_default();
    desc.on_miss = policy;
    if (!with_cache) desc.cache_path = desc.readonly_cache_paths = "";
    OK(qk_context_create(&desc, &rig.own_context));
}

int64_t counter(qk_counter which) {
    int64_t value = 0;
    OK(qk_context_counter(rig.own_context, which, &value));
    return value;
}

static void demand_pass(qk_status status, const qk_verdict *verdict, const qk_gemv_plan *given) {
    if (status == QK_OK && !verdict->failed) return;
    const qk_gemv_trial *trial = &rig.trial;
    const qk_gemv_args *args = &trial->args;
    const qk_gemv_plan plan = given ? *given : qk_gemv_plan_for(trial->gemv, args);
    FAIL("%s, %s, batch %" PRId64 ", n %" PRId64 ", k %" PRId64 ", row stride %" PRId64 ", %d lanes, split %d: %s",
         trial->of.name, trial->gemv->kernels[QK_GEMV_WIDE]->name, args->batch, args->n, args->k, args->row_stride,
         1 << plan.k_lanes_log2, 1 << plan.split_log2, status == QK_OK ? verdict->why : qk_last_error());
}

void check(const qk_gemv_plan *plan) {
    qk_verdict verdict = {0};
    demand_pass(qk_gemv_trial_check(&rig.trial, plan, CHECKED_PRODUCTS, &verdict), &verdict, plan);
}

void judge(void) {
    qk_verdict verdict = {0};
    demand_pass(qk_gemv_trial_judge(&rig.trial, CHECKED_PRODUCTS, &verdict), &verdict, NULL);
}

int release(void **state) {
    (void)state;
    qk_gemv_trial_free(&rig.trial);
    qk_context_destroy(rig.own_context);
    rig.own_context = NULL;
    return 0;
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    qk_status status = qk_gpu_open(0, &rig.gpu);
    if (status == QK_OK) status = qk_context_create(NULL, &rig.context);
    const bool absent = status == QK_ERR_NO_DRIVER || status == QK_ERR_NO_DEVICE;
    int code = absent ? EXIT_SKIPPED : EXIT_FAILURE;
    if (status != QK_OK) fprintf(stderr, "%s: %s\n", absent ? "skipped" : "failed", qk_last_error());
    else code = run_product_tests() + run_decode_step_tests() + run_call_tests() ? EXIT_FAILURE : EXIT_SUCCESS;
    qk_context_destroy(rig.context);
    qk_gpu_close(&rig.gpu);
    return code;
}
