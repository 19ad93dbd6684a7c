#include "rig.h"

#include "harness/batch.h"

#include <inttypes.h>

enum { MOST_HELD = 16 };

const qk_format usual_format = {.name = "uint4",
                                .layout = QK_LAYOUT_GPTQ,
                                .weight = QK_UINT4,
                                .group_size = 128,
                                .zeros = QK_ZEROS_CONSTANT,
                                .zero = 8};

static struct {
    qk_op *ops[MOST_HELD];
    qk_bank banks[MOST_HELD];
    qk_mixture mixtures[MOST_HELD];
    int op_count, bank_count, mixture_count;
} held;

static qk_batch noted;

qk_op_desc expert_desc(const qk_format *format, qk_backend backend, int64_t experts, int64_t n, int64_t k) {
    qk_op_desc desc = qk_format_desc(format, n, k);
    desc.backend = backend;
    desc.experts = experts;
    return desc;
}

static int next(int *count) {
    if (*count == MOST_HELD) FAIL("a test holds more than %d things of a kind", MOST_HELD);
    return (*count)++;
}

qk_op *new_op(const qk_op_desc *desc) {
    qk_op **op = &held.ops[next(&held.op_count)];
    OK(qk_op_create(rig.context, desc, op));
    return *op;
}

qk_bank *new_bank(const qk_op_desc *desc, qk_layout layout, bool bias) {
    qk_op *op = new_op(desc);
    qk_bank *bank = &held.banks[next(&held.bank_count)];
    OK(qk_bank_create(&rig.gpu, op, layout, bias, (uint64_t)held.bank_count, bank));
    return bank;
}

qk_mixture *new_mixture(const qk_mixture_desc *desc) {
    qk_mixture *mixture = &held.mixtures[next(&held.mixture_count)];
    OK(qk_mixture_create(desc, mixture));
    return mixture;
}

int release_all(void **state) {
    (void)state;
    while (held.mixture_count) qk_mixture_free(&held.mixtures[--held.mixture_count]);
    while (held.bank_count) qk_bank_free(&held.banks[--held.bank_count]);
    while (held.op_count) qk_op_destroy(held.ops[--held.op_count]);
    return 0;
}

void will_launch(const qk_op_desc *desc, int64_t m, const qk_plan *plan) {
    qk_op *op = NULL;
    OK(qk_op_create(rig.context, desc, &op));
    const qk_plan own = qk_op_plan(op, m);
    qk_batch_add_packing(&noted, op, false);
    qk_batch_add_routing(&noted, op);
    qk_batch_add_plan(&noted, op, plan ? plan : &own);
    qk_op_destroy(op);
}

void compile_noted(void) { qk_batch_compile(&noted); }

static void expect_pass(qk_status status, const qk_verdict *verdict, const qk_bank *bank, int64_t m,
                        const qk_plan *plan, const char *what) {
    if (status == QK_OK && !verdict->failed) return;
    char flags[QK_FLAGS_TEXT_BYTES], plan_text[QK_PLAN_TEXT_BYTES];
    const qk_plan used = plan ? *plan : qk_op_plan(bank->op, m);
    const char *why = status == QK_OK ? verdict->why : strdup(qk_last_error());
    qk_flags_of(qk_op_problem(bank->op), bank->layers[0].layout, flags);
    qk_plan_to_text(&used, plan_text);
    FAIL("%s, %" PRId64 " rows: %s\n%s\n%s", what, m, why, flags, plan_text);
}

void check_rows(const qk_bank *bank, const qk_bank_case *given, const char *what) {
    qk_verdict verdict = {0};
    expect_pass(qk_bank_check(bank, given, &verdict), &verdict, bank, given->m, given->plan, what);
}

void check_mixture(const qk_mixture *mixture, CUgraphExec graph, const char *what) {
    qk_verdict verdict = {0};
    expect_pass(qk_mixture_check(mixture, graph, &verdict), &verdict, mixture->desc.first, mixture->rows.rows, NULL,
                what);
}
