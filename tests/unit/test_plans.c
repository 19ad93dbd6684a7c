/* Properties of the planner, over random layers, targets and cards. QKILN_TEST_SEED changes the cases. */
#include "base/integers.h"
#include "base/text.h"
#include "harness/random.h"
#include "jit/source.h"
#include "offline.h"
#include "plan/geometry.h"
#include "runtime/tools.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const targets[] = {"sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120", "sm_130"};
static qk_random dice = {1};

static int64_t between(int64_t least, int64_t most) { return qk_random_between(&dice, least, most); }
/* Every power of two is about as likely, and the top itself comes up. */
static int64_t any_size_up_to(int64_t most) { return qk_min(between(1, INT64_C(2) << between(0, 30)), most); }
static int cases(int quick) { return qk_environment("QKILN_TEST_LONG") ? 30 * quick : quick; }

static qk_op *random_op(qk_context *context) {
    static const int64_t groups[] = {32, 64, 128, 256, 384, QK_WHOLE_ROW};
    const bool usual_size = between(0, 1);
    const int64_t k = 8 * (usual_size ? between(1, 4096) : any_size_up_to(QK_MAX_EXTENT / 8));
    const int64_t n = usual_size ? between(1, 32768) : any_size_up_to(qk_min(QK_MAX_EXTENT, (INT64_C(1) << 42) / k));
    qk_op_desc desc = qk_op_desc_for(n, k, QK_UINT4, (qk_type)between(QK_F16, QK_BF16));
    desc.group_size = groups[between(0, (int64_t)QK_COUNT_OF(groups) - 1)];
    desc.zeros = (qk_zeros)between(QK_ZEROS_NONE, QK_ZEROS_INT);
    desc.zero = (int32_t)between(7, 8);
    desc.scale_type = (qk_type)between(QK_TYPE_DEFAULT, QK_BF16);
    desc.output = (qk_type)between(QK_TYPE_DEFAULT, QK_F32);
    desc.bias_type = (qk_type)between(QK_TYPE_DEFAULT, QK_F32);
    if (between(0, 3) == 0) desc.backend = QK_BACKEND_MMA;
    if (between(0, 3) == 0) desc.flags |= QK_OP_BATCH_INVARIANT;
    if (between(0, 5) == 0 && desc.activation == QK_F16) desc.flags |= QK_OP_F16_ACCUMULATE;
    qk_op *op = NULL;
    if (qk_op_create(context, &desc, &op) != QK_OK) FAIL("n=%" PRId64 " k=%" PRId64 ": %s", n, k, qk_last_error());
    return op;
}

static TEST(buckets_cover_every_m_in_order) {
    assert_int_equal(qk_bucket_of(1), 0);
    for (int bucket = 0; bucket < QK_BUCKETS; bucket++) {
        const int64_t first = bucket ? qk_bucket_top(bucket - 1) + 1 : 1;
        assert_true(first <= qk_bucket_top(bucket));
        for (int64_t m = first; m <= qk_bucket_top(bucket); m++) assert_int_equal(qk_bucket_of(m), bucket);
    }
    assert_int_equal(qk_bucket_of(qk_bucket_top(QK_BUCKETS - 1) + 1), QK_BUCKETS - 1);
    assert_int_equal(qk_bucket_of(QK_MAX_EXTENT), QK_BUCKETS - 1);
}

static bool lists_kernel(const qk_op *op, const char *name_start, int64_t m) {
    for (int i = 0; name_start && i < qk_op_kernel_count(op); i++)
        if (strncmp(qk_op_kernel_name(op, i), name_start, strlen(name_start)) == 0 && qk_op_kernel_serves(op, i, m, m))
            return true;
    return false;
}

static const char *fault_of(const qk_op *op, const qk_plan *plan, int64_t m, bool must_be_listed) {
    const qk_problem *problem = qk_op_problem(op);
    if (qk_check_plan(problem, qk_op_target(op), plan, m) != QK_OK) return qk_last_error();
    const size_t workspace = qk_plan_workspace(problem, plan, m);
    if (workspace > qk_workspace_size(op, m) || workspace > qk_workspace_size(op, between(m, QK_MAX_EXTENT)))
        return "it needs more than qk_workspace_size";
    if (must_be_listed && !lists_kernel(op, qk_op_plan_kernel(op, plan), m)) return "warm-up would miss its kernel";
    if (workspace && !lists_kernel(op, "qk_finish", m)) return "warm-up would miss its second kernel";
    return NULL;
}

static void expect_runnable(const qk_op *op, const qk_plan *plan, int64_t m, int sm_count, bool must_be_listed) {
    const qk_problem *problem = qk_op_problem(op);
    const char *fault = fault_of(op, plan, m, must_be_listed);
    char text[QK_PLAN_TEXT_BYTES];
    qk_plan_to_text(plan, text);
    if (fault)
        FAIL("%s with %d SMs, n=%" PRId64 " k=%" PRId64 " group=%" PRId64 " flags=%d m=%" PRId64 ", \"%s\": %s",
             qk_op_target(op)->name, sm_count, problem->n, problem->k, problem->group_size, (int)problem->flags, m,
             text, fault);
    qk_plan read;
    assert_true(qk_plan_from_text(text, &read));
    read.tiling.stages = plan->tiling.stages; /* which the text leaves out */
    assert_true(qk_tiling_equal(&read.tiling, &plan->tiling) && read.split == plan->split &&
                read.stages == plan->stages);
}

/* Each way in which the runtime comes by a plan: for M's bucket, from tuning, and for a kernel that stands in. */
static void expect_sound_plans(const qk_op *op) {
    const qk_problem *problem = qk_op_problem(op);
    const qk_target *target = qk_op_target(op);
    const bool invariant = problem->flags & QK_OP_BATCH_INVARIANT;
    const int64_t m = between(0, 1) ? between(1, 600) : any_size_up_to(QK_MAX_EXTENT);
    const int sm_count = (int)between(1, 200), max_split = (int)between(1, QK_MAX_SPLIT);
    const qk_plan chosen = qk_choose_plan(problem, target, sm_count, qk_bucket_top(qk_bucket_of(m)), max_split);
    expect_runnable(op, &chosen, m, sm_count, true);
    if (invariant) assert_int_equal(chosen.split, qk_op_plan(op, 1).split);
    else assert_true(chosen.split <= max_split);

    qk_plan plans[QK_MAX_CANDIDATES];
    const int count = qk_list_candidates(problem, target, sm_count, m, plans);
    assert_in_range(count, 1, QK_MAX_CANDIDATES);
    expect_runnable(op, &plans[between(0, count - 1)], m, sm_count, true);

    qk_tiling_range tilings[QK_MAX_TILINGS];
    const qk_tiling *tiling = &tilings[between(0, qk_list_tilings(problem, target, tilings) - 1)].tiling;
    const qk_plan stand_in = qk_choose_for_tiling(problem, target, sm_count, m, max_split, tiling);
    expect_runnable(op, &stand_in, m, sm_count, false);
    assert_true(qk_tiling_equal(&stand_in.tiling, tiling) && (invariant || stand_in.split <= max_split));
}

static TEST(every_chosen_plan_can_run) {
    for (size_t i = 0; i < QK_COUNT_OF(targets); i++) {
        qk_context *context = offline_context(targets[i]);
        for (int layer = 0; layer < cases(150); layer++) {
            qk_op *op = random_op(context);
            for (int call = 0; call < 30; call++) expect_sound_plans(op);
            qk_op_destroy(op);
        }
        qk_context_destroy(context);
    }
}

static TEST(damaged_plan_text_is_refused) {
    const qk_plan plan = {{.tokens = 16, .strips = 1, .n_warps = 8, .k_warps = 1}, 2, 4};
    char text[QK_PLAN_TEXT_BYTES], changed[QK_PLAN_TEXT_BYTES + 16];
    qk_plan read;
    qk_plan_to_text(&plan, text);
    for (int length = 0; text[length]; length++) {
        snprintf(changed, sizeof changed, "%.*s", length, text);
        assert_false(qk_plan_from_text(changed, &read));
    }
    static const char *const endings[] = {" new=1", "x", "99999999999"};
    for (size_t i = 0; i < QK_COUNT_OF(endings); i++) {
        snprintf(changed, sizeof changed, "%s%s", text, endings[i]);
        assert_false(qk_plan_from_text(changed, &read));
    }
}

/* A context keeps the first kernel of each name. So it gives an earlier op's source, which must be this op's too. */
static TEST(equal_names_mean_equal_source) {
    for (size_t i = 0; i < QK_COUNT_OF(targets); i++) {
        qk_context *shared = offline_context(targets[i]);
        for (int layer = 0; layer < cases(150); layer++) {
            qk_context *own = offline_context(targets[i]);
            qk_op *ops[2] = {random_op(own)};
            OK(qk_op_create(shared, qk_op_problem(ops[0]), &ops[1]));
            for (int kernel = 0; kernel < qk_op_kernel_count(ops[0]); kernel++) {
                char *sources[2];
                for (int op = 0; op < 2; op++) OK(qk_op_kernel_source(ops[op], kernel, &sources[op]));
                const char *name = qk_op_kernel_name(ops[0], kernel);
                assert_true(strlen(name) < QK_KERNEL_NAME_BYTES - 1); /* else it was cut short */
                if (strcmp(sources[0], sources[1]) != 0) FAIL("two kernels for %s are named %s", targets[i], name);
                for (int op = 0; op < 2; op++) qk_free(sources[op]);
            }
            for (int op = 0; op < 2; op++) qk_op_destroy(ops[op]);
            qk_context_destroy(own);
        }
        qk_context_destroy(shared);
    }
}

int main(void) {
    const char *seed = qk_environment("QKILN_TEST_SEED");
    if (seed) dice.state = strtoull(seed, NULL, 10);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buckets_cover_every_m_in_order), cmocka_unit_test(every_chosen_plan_can_run),
        cmocka_unit_test(damaged_plan_text_is_refused), cmocka_unit_test(equal_names_mean_equal_source)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
