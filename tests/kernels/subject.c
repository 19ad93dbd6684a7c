#include "suite.h"

#include "base/numbers.h"
#include "harness/formats.h"

#include <inttypes.h>
#include <stdio.h>

/* From the case alone, so that a test gets the same inputs whichever others run. */
static uint64_t seed_for(const qk_problem *problem) {
    return suite.seed << 48 ^ (uint64_t)problem->n << 24 ^ (uint64_t)problem->k;
}

void subject_make(subject *s, qk_op_desc desc, qk_layout layout, qk_values values) {
    *s = (subject){0};
    OK(qk_op_create(suite.context, &desc, &s->op));
    OK(qk_layer_random(qk_op_problem(s->op), layout, values, seed_for(&desc), &s->layer));
}

void subject_load(subject *s, qk_trial_desc desc) {
    desc.inputs.seed = seed_for(&s->layer.problem);
    desc.bare_inputs = !suite.large;
    qk_trial_free(&s->trial);
    OK(qk_trial_create(&suite.gpu, s->op, &s->layer, &desc, &s->trial));
}

void subject_open(subject *s, qk_op_desc desc, qk_values values, int64_t max_m) {
    subject_make(s, desc, QK_LAYOUT_GPTQ, values);
    subject_load(s, (qk_trial_desc){.inputs = {.max_m = max_m, .one_hot_every = 7, .bias = true}});
}

void subject_close(subject *s) {
    qk_trial_free(&s->trial);
    qk_layer_free(&s->layer);
    qk_op_destroy(s->op);
}

void expect_pass(const subject *s, const qk_verdict *verdict, const char *what) {
    if (!verdict->failed) return;
    const qk_trial_desc *desc = &s->trial.desc;
    char flags[QK_FLAGS_TEXT_BYTES];
    qk_flags_of(&s->layer.problem, s->layer.layout, flags);
    FAIL("%s\n  %s inputs, x_gap=%" PRId64 " y_gap=%" PRId64 " y_offset=%d\n  qkiln check %s %s", verdict->why,
         s->layer.values == QK_VALUES_EXACT ? "exact" : "random", desc->x_gap, desc->y_gap, desc->y_offset, flags,
         what);
}

void expect_args(subject *s, const qk_plan *plan, const qk_args *args) {
    qk_verdict verdict = {0};
    if (qk_trial_check(&s->trial, plan, args, &verdict) != QK_OK) qk_verdict_fail(&verdict, "%s", qk_last_error());
    if (!verdict.failed) return;
    const qk_plan used = plan ? *plan : qk_op_plan(s->op, args->m);
    char text[QK_PLAN_TEXT_BYTES], what[512];
    qk_plan_to_text(&used, text);
    snprintf(what, sizeof what, "--m %" PRId64 " --plan '%s'%s", args->m, text,
             args->workspace ? "" : " # no workspace");
    expect_pass(s, &verdict, what);
}

void expect_product(subject *s, const qk_plan *plan, int64_t m) {
    const qk_args args = qk_trial_args(&s->trial, m);
    expect_args(s, plan, &args);
}

void expect_layer(qk_op_desc desc, qk_values values, const int64_t *tokens) {
    int count = 1;
    while (tokens[count]) count++;
    subject s;
    subject_open(&s, desc, values, tokens[count - 1]);
    for (int i = 0; i < count; i++) expect_product(&s, NULL, tokens[i]);
    subject_close(&s);
}

qk_plan shallowest_plan(const qk_op *op, const qk_tiling *tiling, int split, int64_t m) {
    qk_plan plan = {*tiling, split, 2, 1};
    while (plan.stages < 64 && qk_check_plan(qk_op_problem(op), qk_op_target(op), &plan, m) != QK_OK) plan.stages++;
    return plan;
}

qk_plan plan_with(const subject *s, const qk_tiling *tiling, int split, int64_t m) {
    const qk_plan plan = shallowest_plan(s->op, tiling, split, m);
    OK(qk_check_plan(qk_op_problem(s->op), qk_op_target(s->op), &plan, m));
    return plan;
}

qk_image copy_image(const qk_image *image) {
    qk_image copy = *image;
    copy.bytes = malloc(image->size);
    if (!copy.bytes) FAIL("no memory for %zu bytes", image->size);
    memcpy(copy.bytes, image->bytes, image->size);
    return copy;
}

bool same_row(const qk_image *a, int64_t a_row, const qk_image *b, int64_t b_row) {
    return memcmp(qk_image_row(a, a_row), qk_image_row(b, b_row), (size_t)a->columns * qk_type_bytes(a->type)) == 0;
}
