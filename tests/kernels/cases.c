#include "cases.h"

#include "harness/batch.h"
#include "plan/geometry.h"
#include "runtime/context.h"

#include <inttypes.h>
#include <stdio.h>

static layer_case cases[1024];
static int case_count;

void add_case(layer_case added) {
    if (case_count == QK_COUNT_OF(cases)) FAIL("more than %d cases", case_count);
    added.desc.backend = suite.backend;
    cases[case_count++] = added;
}

/* The op whose tilings a case counts. It shares its kernels with the case's own. */
static qk_status create_lister(const layer_case *of, qk_op **op) {
    qk_op_desc desc = of->desc;
    desc.backend = suite.backend;
    if (of->wide) desc.n = WIDE_N;
    return qk_op_create(suite.context, &desc, op);
}

static int list_tilings(const layer_case *of, qk_tiling_range tilings[QK_MAX_TILINGS]) {
    qk_op *op = NULL;
    OK(create_lister(of, &op));
    const int count = qk_list_tilings(qk_op_problem(op), qk_op_target(op), tilings);
    qk_op_destroy(op);
    return count;
}

void add_for_tilings(layer_case added, bool (*wanted)(const qk_problem *, const qk_tiling *)) {
    qk_tiling_range seen[2 * QK_MAX_TILINGS];
    qk_problem problem;
    OK(qk_problem_from_desc(&added.desc, &problem));
    for (int wide = 0, start = 0; wide < 2; wide++) {
        added.wide = wide;
        const int count = list_tilings(&added, seen + start);
        for (int i = 0; i < count; i++) {
            bool is_new = true;
            for (int j = 0; j < start; j++) is_new &= !qk_tiling_equal(&seen[j].tiling, &seen[start + i].tiling);
            added.tiling = i + 1;
            if (is_new && wanted(&problem, &seen[start + i].tiling)) add_case(added);
        }
        start += count;
    }
}

enum { MOST_PLANS = 2 };

static int plans_of(const layer_case *of, const qk_op *op, int64_t m, qk_plan plans[MOST_PLANS]) {
    plans[0] = qk_op_plan(op, m);
    if (!of->tiling) return 1;
    qk_tiling_range tilings[QK_MAX_TILINGS];
    const qk_tiling *tiling = &tilings[(of->tiling - 1) % list_tilings(of, tilings)].tiling;
    plans[0] = shallowest_plan(op, tiling, 1, m);
    plans[1] = shallowest_plan(op, tiling, of->split ? of->split : 2 + of->tiling % 2, m);
    plans[1].teams = of->teams ? of->teams : 2;
    if (qk_check_plan(qk_op_problem(op), qk_op_target(op), &plans[1], m) != QK_OK) plans[1].teams = 1;
    return qk_check_plan(qk_op_problem(op), qk_op_target(op), &plans[1], m) == QK_OK ? 2 : 1;
}

static void compile_cases(void) {
    static qk_batch batch;
    for (const layer_case *next = cases; next < cases + case_count; next++) {
        qk_op *op = NULL;
        if (create_lister(next, &op) != QK_OK) continue;
        qk_batch_add_packing(&batch, op, next->unpack);
        for (const int64_t *m = next->tokens; *m; m++) {
            qk_plan plans[MOST_PLANS];
            for (int i = plans_of(next, op, *m, plans); i-- > 0;) qk_batch_add_plan(&batch, op, &plans[i]);
        }
        qk_op_destroy(op);
    }
    qk_batch_compile(&batch);
}

typedef struct attempt {
    const layer_case *of;
    subject subject;
    qk_verdict verdict;
    char options[QK_PLAN_TEXT_BYTES + 64]; /* those of the last launch */
} attempt;

static void judge_every_output(const qk_image *y, double value, qk_verdict *verdict) {
    for (int64_t i = 0; i < y->rows * y->columns; i++)
        qk_judge_element(y, i / y->columns, i % y->columns, (qk_expected){value, 0}, verdict);
}

static qk_status try_products(attempt *run, int64_t m) {
    qk_trial *trial = &run->subject.trial;
    const qk_args args = qk_trial_args(trial, m);
    qk_plan plans[MOST_PLANS];
    const int count = plans_of(run->of, trial->op, m, plans);
    for (int i = 0; i < count && !run->verdict.failed; i++) {
        char plan[QK_PLAN_TEXT_BYTES];
        qk_plan_to_text(&plans[i], plan);
        snprintf(run->options, sizeof run->options, "--m %" PRId64 " --plan '%s'", m, plan);
        QK_TRY(qk_trial_check(trial, run->of->tiling ? &plans[i] : NULL, &args, &run->verdict));
        if (run->of->every_output != 0) judge_every_output(&trial->y.image, run->of->every_output, &run->verdict);
    }
    return QK_OK;
}

static qk_status try_case(attempt *run, qk_values values) {
    const layer_case *of = run->of;
    subject *s = &run->subject;
    qk_trial_desc desc = of->trial;
    desc.inputs.seed = suite.seed << 32 | (uint64_t)(of - cases);
    desc.bare_inputs = !suite.large;
    for (const int64_t *m = of->tokens; *m; m++) desc.inputs.max_m = *m;
    QK_TRY(qk_op_create(suite.context, &of->desc, &s->op));
    QK_TRY(qk_layer_random(qk_op_problem(s->op), of->layout, values, desc.inputs.seed, &s->layer));
    if (of->edit) of->edit(&s->layer);
    QK_TRY(qk_trial_create(&suite.gpu, s->op, &s->layer, &desc, &s->trial));
    if (of->unpack) {
        QK_TRY(qk_trial_check_unpack(&s->trial, &run->verdict));
        QK_TRY(qk_trial_check_dequantize(&s->trial, QK_F32, &run->verdict));
        QK_TRY(qk_trial_check_dequantize(&s->trial, (of - cases) % 2 ? QK_F16 : QK_BF16, &run->verdict));
    }
    for (const int64_t *m = of->tokens; *m && !run->verdict.failed; m++) QK_TRY(try_products(run, *m));
    return QK_OK;
}

static bool passes(const layer_case *of, qk_values values) {
    attempt run = {.of = of, .options = "--m 0"};
    const int sm_count = suite.context->device.sm_count;
    if (of->sm_count) suite.context->device.sm_count = of->sm_count;
    if (try_case(&run, values) != QK_OK) qk_verdict_fail(&run.verdict, "%s", qk_last_error());
    suite.context->device.sm_count = sm_count;
    if (run.verdict.failed) {
        char flags[QK_FLAGS_TEXT_BYTES] = "(no such op)";
        if (run.subject.op) qk_flags_of(qk_op_problem(run.subject.op), of->layout, flags);
        print_error("case %d, %s %s layer: %s\n  qkiln check %s %s\n", (int)(of - cases),
                    of->edit ? "an edited" : "its", values == QK_VALUES_EXACT ? "exact" : "random", run.verdict.why,
                    flags, run.options);
        if (of->sm_count) print_error("  as with QKILN_SIM_SM_COUNT=%d\n", of->sm_count);
    }
    subject_close(&run.subject);
    return !run.verdict.failed;
}

/* Once a kernel has faulted, nothing more can run in this process. */
static bool has_device(void) { return qk_gpu_wait(&suite.gpu) == QK_OK; }

void expect_cases(void) {
    const int count = case_count;
    int failed = 0;
    if (has_device()) compile_cases();
    case_count = 0;
    for (const layer_case *next = cases; next < cases + count && has_device(); next++)
        failed += !((next->only_exact || passes(next, QK_VALUES_RANDOM)) &&
                    (next->only_random || passes(next, QK_VALUES_EXACT)));
    OK(qk_gpu_wait(&suite.gpu));
    if (failed) FAIL("%d of %d cases failed", failed, count);
}
