/* Properties of the planner, over random layers, targets and cards. QKILN_TEST_SEED changes the cases. */
#include "base/integers.h"
#include "base/numbers.h"
#include "base/text.h"
#include "harness/formats.h"
#include "harness/random.h"
#include "jit/source.h"
#include "offline.h"
#include "plan/geometry.h"
#include "plan/pace.h"
#include "runtime/tools.h"

#include <inttypes.h>
#include <stdio.h>

static const char *const targets[] = {"sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120", "sm_130"};
static qk_random dice = {1};

static int64_t between(int64_t least, int64_t most) { return qk_random_between(&dice, least, most); }
/* Every power of two is about as likely, and the top itself comes up. */
static int64_t any_size_up_to(int64_t most) { return qk_min(between(1, INT64_C(2) << between(0, 30)), most); }
static int cases(int quick) { return qk_environment("QKILN_TEST_LONG") ? 30 * quick : quick; }

static const char *options_of(const qk_problem *problem) {
    static char options[QK_FLAGS_TEXT_BYTES];
    qk_flags_of(problem, QK_LAYOUT_PLAIN, options);
    return options;
}

#define ONE_OF(list) (list)[between(0, (int64_t)QK_COUNT_OF(list) - 1)]

static const qk_type activations[] = {QK_F16, QK_BF16, QK_INT8, QK_E4M3};
static const int64_t group_sizes[] = {16, 32, 64, 128, 384, QK_WHOLE_ROW};

/* Of those that exist, whichever field they suit. */
static qk_type any_type(void) {
    qk_type type = QK_TYPE_DEFAULT;
    while (!qk_type_name(type)) type = (qk_type)between(QK_F16, QK_IQ4_NL);
    return type;
}

static void change_shape(qk_op_desc *desc) {
    const bool usual = between(0, 1);
    desc->k = 8 * (usual ? between(1, 4096) : any_size_up_to(QK_MAX_EXTENT / 8));
    desc->n = usual ? between(1, 32768) : any_size_up_to(qk_min(QK_MAX_EXTENT, (INT64_C(1) << 42) / desc->k));
}

static void change_field(qk_op_desc *desc) {
    switch (between(0, 13)) {
    case 0: change_shape(desc); break;
    case 1: desc->weight = any_type(); break;
    case 2: desc->activation = ONE_OF(activations); break;
    case 3: desc->group_size = ONE_OF(group_sizes); break;
    case 4: desc->zeros = (qk_zeros)between(QK_ZEROS_NONE, QK_ZEROS_OFFSET); break;
    case 5: desc->zero = between(0, 1) ? (int32_t)between(-2, 2) : 128; break;
    case 6: desc->scale_type = any_type(); break;
    case 7: *(between(0, 1) ? &desc->output : &desc->bias_type) = (qk_type)between(QK_TYPE_DEFAULT, QK_INT32); break;
    case 8: desc->flags ^= UINT64_C(1) << between(0, 4); break;
    case 9: desc->group_channels = between(0, 1) ? 1 : any_size_up_to(256); break;
    case 10: desc->group_count = between(0, 1) ? QK_AUTO : any_size_up_to(1 << 20); break;
    case 11: desc->global_scales = between(0, 1) * between(1, QK_MAX_GLOBAL_SCALES); break;
    case 12: desc->x_scales = (qk_x_scales)between(QK_X_SCALES_NONE, QK_X_SCALES_BLOCK); break;
    default: desc->gate = (qk_gate)between(QK_GATE_NONE, QK_GATE_GELU_TANH);
    }
}

/* Takes some steps of a random walk among the valid descriptions. Validity owes nothing to the planner. */
static qk_op *next_op(qk_context *context, int steps) {
    static qk_op_desc desc;
    if (!desc.size || !suits(&desc, qk_context_target(context))) desc = qk_op_desc_for(4096, 4096, QK_UINT4, QK_F16);
    qk_problem problem;
    while (steps) {
        qk_op_desc next = desc;
        change_field(&next);
        if (qk_problem_from_desc(&next, &problem) != QK_OK || !suits(&problem, qk_context_target(context))) continue;
        desc = next;
        steps--;
    }
    desc.backend = between(0, 3) ? QK_BACKEND_DEFAULT : QK_BACKEND_MMA;
    qk_op *op = NULL;
    if (qk_op_create(context, &desc, &op) != QK_OK) FAIL("%s: %s", options_of(&problem), qk_last_error());
    return op;
}

static void expect_buckets_in_order(const qk_problem *problem) {
    assert_int_equal(qk_bucket_of(problem, 1), 0);
    const int last = qk_bucket_count(problem) - 1;
    assert_in_range(last, 0, QK_BUCKETS - 1);
    for (int bucket = 0; bucket <= last; bucket++) {
        const int64_t first = bucket ? qk_bucket_top(problem, bucket - 1) + 1 : 1;
        assert_int_equal(qk_bucket_first(problem, bucket), first);
        assert_true(first <= qk_bucket_top(problem, bucket));
        const int64_t top = qk_bucket_top(problem, bucket);
        for (int64_t m = top; m >= first; m -= 1 + (m - first) / 256)
            assert_int_equal(qk_bucket_of(problem, m), bucket);
    }
    assert_int_equal(qk_bucket_of(problem, qk_bucket_top(problem, last) + 1), last);
    assert_int_equal(qk_bucket_of(problem, QK_MAX_EXTENT), last);
}

static TEST(buckets_cover_every_m_in_order) {
    expect_buckets_in_order(&(qk_problem){0});
    expect_buckets_in_order(&(qk_problem){.backend = QK_BACKEND_MMA});
    expect_buckets_in_order(&(qk_problem){.experts = 8});
}

static void expect_even_buckets(const qk_problem *problem, const qk_tiling_range *range) {
    for (int bucket = qk_bucket_of(problem, range->min_m); bucket <= qk_bucket_of(problem, range->max_m); bucket++) {
        const int64_t first = qk_bucket_first(problem, bucket), top = qk_bucket_top(problem, bucket);
        assert_int_equal(qk_block_rows(problem, &range->tiling, first), qk_block_rows(problem, &range->tiling, top));
    }
}

static TEST(no_bucket_needs_more_tiles_at_its_top_than_at_its_first_m) {
    for (size_t t = 0; t < QK_COUNT_OF(targets); t++) {
        qk_target target;
        OK(qk_target_from_name(targets[t], &target));
        for (int64_t n = 64; n <= 32768; n *= 2) {
            const qk_op_desc desc = qk_op_desc_for(n, 4096, QK_UINT4, QK_F16);
            qk_problem problem;
            qk_tiling_range ranges[QK_MAX_TILINGS];
            OK(qk_problem_from_desc(&desc, &problem));
            OK(qk_choose_backend(&problem, &target));
            const int count = qk_list_tilings(&problem, &target, ranges);
            assert_true(count > 0);
            for (int i = 0; i < count; i++) expect_even_buckets(&problem, &ranges[i]);
        }
    }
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
    const size_t gathered = qk_gathered_bytes(problem, m);
    if (workspace > gathered && !lists_kernel(op, "qk_finish", m)) return "warm-up would miss its finishing kernel";
    if (gathered && !lists_kernel(op, "qk_gather", m)) return "warm-up would miss its gathering kernel";
    return NULL;
}

/* The producer and the prefetcher trust these. */
static const char *pace_fault(const qk_op *op, const qk_plan *plan, int64_t m, int sm_count, bool overlap) {
    const qk_problem *problem = qk_op_problem(op);
    const qk_packing packing = qk_packing_of(problem);
    const int64_t blocks = qk_launched_blocks(problem, plan, sm_count, m);
    const qk_pace pace = qk_pace_of(problem, &packing, qk_op_target(op), plan, blocks, sm_count, overlap);
    const qk_heads *heads = &pace.heads;
    const int64_t tile_bytes = (int64_t)QK_TILE_STRIPS * packing.strip_bytes;
    const int64_t last_head = (int64_t)((heads->count - UINT64_C(1)) * heads->spacing >> 16);
    if (heads->count && (heads->bytes == 0 || last_head * tile_bytes + heads->bytes > packing.factors_at))
        return "a head is empty, or passes the last tile";
    if (pace.stages < 2 || pace.stages > plan->stages) return "it uses too few stages, or more than it has";
    const qk_plan paced = {plan->tiling, plan->split, pace.stages, plan->teams};
    if (qk_plan_fault(problem, qk_op_target(op), &paced, m)) return "it cannot run with the stages that it uses";
    if (overlap && (pace.early_steps < 1 || pace.early_steps > pace.stages))
        return "its early steps do not fit its ring";
    if (!overlap && pace.early_blocks) return "it starts early with no overlap";
    if (pace.eighths < 1 || pace.eighths > 8) return "it has no step at which the next kernel may start";
    if (pace.prefetched_tiles && (pace.window_bytes <= 0 || pace.window_bytes % 16)) return "its window is not whole";
    return NULL;
}

static void expect_runnable(const qk_op *op, const qk_plan *plan, int64_t m, int sm_count, bool must_be_listed) {
    const qk_problem *problem = qk_op_problem(op);
    const char *fault = fault_of(op, plan, m, must_be_listed);
    if (!fault) fault = pace_fault(op, plan, m, sm_count, true);
    if (!fault) fault = pace_fault(op, plan, m, sm_count, false);
    char text[QK_PLAN_TEXT_BYTES];
    qk_plan_to_text(plan, text);
    if (fault)
        FAIL("%s with %d SMs, %s --m %" PRId64 ", \"%s\": %s", qk_op_target(op)->name, sm_count, options_of(problem), m,
             text, fault);
    qk_plan read;
    assert_true(qk_plan_from_text(text, &read));
    assert_true(qk_plan_equal(&read, plan));
}

/* Each way in which the runtime comes by a plan: for M's bucket, from tuning, and for a kernel that stands in. */
static void expect_sound_plans(const qk_op *op) {
    const qk_problem *problem = qk_op_problem(op);
    const qk_target *target = qk_op_target(op);
    const bool invariant = problem->flags & QK_OP_BATCH_INVARIANT;
    const int64_t m = between(0, 1) ? between(1, 600) : any_size_up_to(QK_MAX_EXTENT);
    const int sm_count = (int)between(1, 200), max_split = (int)between(1, QK_MAX_SPLIT);
    const qk_plan chosen =
        qk_choose_plan(problem, target, sm_count, qk_bucket_top(problem, qk_bucket_of(problem, m)), max_split);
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
            qk_op *op = next_op(context, 60);
            for (int call = 0; call < 30; call++) expect_sound_plans(op);
            qk_op_destroy(op);
        }
        qk_context_destroy(context);
    }
}

static void expect_kernels_for_every_m(qk_problem problem, const qk_target *target) {
    OK(qk_choose_backend(&problem, target));
    qk_tiling_range tilings[QK_MAX_TILINGS];
    const int count = qk_list_tilings(&problem, target, tilings);
    int64_t covered = 0;
    for (int i = 0; i < count; i++) {
        if (tilings[i].min_m <= covered + 1) covered = qk_max(covered, tilings[i].max_m);
        char name[QK_KERNEL_NAME_BYTES];
        qk_kernel_name(&(qk_kernel_spec){.problem = problem, .tiling = tilings[i].tiling}, name);
        if (strlen(name) == sizeof name - 1) FAIL("%s is cut short", name);
    }
    if (covered < QK_MAX_EXTENT)
        FAIL("%s has no kernel for %s --m %" PRId64, target->name, options_of(&problem), covered + 1);
}

/* Takes the next digit off a number in a mixed base. */
static size_t digit(size_t *number, size_t base) {
    const size_t value = *number % base;
    *number /= base;
    return value;
}

/* Counts through the other fields that a tiling depends on. False after the last combination. */
static bool set_combination(size_t index, qk_op_desc *desc) {
    desc->activation = activations[digit(&index, QK_COUNT_OF(activations))];
    desc->group_size = group_sizes[digit(&index, QK_COUNT_OF(group_sizes))];
    desc->zeros = (qk_zeros)(QK_ZEROS_CONSTANT + digit(&index, QK_ZEROS_OFFSET));
    desc->x_scales = digit(&index, 2) ? QK_X_SCALES_BLOCK : QK_X_SCALES_NONE;
    desc->flags = digit(&index, (QK_OP_BATCH_INVARIANT | QK_OP_F16_ACCUMULATE) + 1);
    desc->gate = QK_GATE_GELU_TANH; /* the longest names */
    return index == 0;
}

static int check_combinations(qk_type weight, qk_type scale_type) {
    qk_op_desc desc = qk_op_desc_for(4096, 4096, weight, QK_F16);
    desc.scale_type = scale_type;
    int valid = 0;
    for (size_t index = 0; set_combination(index, &desc); index++) {
        qk_problem problem;
        if (qk_problem_from_desc(&desc, &problem) != QK_OK) continue;
        valid++;
        for (size_t i = 0; i < QK_COUNT_OF(targets); i++) {
            if (!suits(&problem, targets[i])) continue;
            qk_target target;
            OK(qk_target_from_name(targets[i], &target));
            problem.backend = QK_BACKEND_MMA;
            expect_kernels_for_every_m(problem, &target);
            problem.backend = QK_BACKEND_DEFAULT;
            if (target.has_wgmma) expect_kernels_for_every_m(problem, &target);
        }
    }
    return valid;
}

static TEST(every_format_has_kernels_on_every_target) {
    int valid = 0;
    for (qk_type weight = QK_UINT1; weight <= QK_IQ4_NL; weight++)
        for (qk_type scale_type = QK_F16; scale_type <= QK_IQ4_NL; scale_type++)
            if (qk_type_name(weight) && qk_type_name(scale_type)) valid += check_combinations(weight, scale_type);
    printf("%d formats\n", valid);
    assert_true(valid > 10000);
}

static TEST(damaged_plan_text_is_refused) {
    const qk_plan plan = {{.tokens = 16, .strips = 1, .n_warps = 8, .k_warps = 1}, 2, 4, 1};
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

/* A context keeps the first kernel of each name. So it gives an earlier op's source, which must be this op's too.
 * Each op differs from the last in one field, so that a field which the name lacks soon shows. */
static TEST(equal_names_mean_equal_source) {
    for (size_t i = 0; i < QK_COUNT_OF(targets); i++) {
        qk_context *shared = offline_context(targets[i]);
        for (int layer = 0; layer < cases(150); layer++) {
            qk_context *own = offline_context(targets[i]);
            qk_op *ops[2] = {next_op(own, 1)};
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
    const struct CMUnitTest tests[] = {cmocka_unit_test(buckets_cover_every_m_in_order),
                                       cmocka_unit_test(no_bucket_needs_more_tiles_at_its_top_than_at_its_first_m),
                                       cmocka_unit_test(every_chosen_plan_can_run),
                                       cmocka_unit_test(every_format_has_kernels_on_every_target),
                                       cmocka_unit_test(damaged_plan_text_is_refused),
                                       cmocka_unit_test(equal_names_mean_equal_source)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
