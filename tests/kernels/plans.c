/* Plans that the op would not choose itself, but that tuning or another card may. */
#include "suite.h"

#include "base/integers.h"
#include "harness/random.h"
#include "plan/geometry.h"

enum { TILE_K = 128, STRIP_N = 16, MOST_STAGES = 16 };

static int64_t block_channels(const qk_tiling *tiling) { return (int64_t)STRIP_N * tiling->strips * tiling->n_warps; }

/* The K at which each part of a plan goes once round its ring. */
static int64_t k_of_one_turn(const qk_plan *plan) {
    return (int64_t)TILE_K * plan->split * plan->stages * plan->tiling.k_warps * plan->teams;
}

/* Two blocks each way, the second ragged, and a shallow ring that goes round several times. */
TEST(every_tiling) {
    qk_tiling tilings[QK_MAX_TILINGS];
    const int count = tilings_of(USUAL, tilings);
    for (int i = 0; i < count; i++) {
        const qk_plan shallow = {tilings[i], 1, tilings[i].stages ? tilings[i].stages : 2, 1};
        const int64_t m = tilings[i].tokens + 3, n = block_channels(&tilings[i]) + 19;
        subject s;
        subject_open(&s, layer_desc(USUAL, n, sized(3, 9) * k_of_one_turn(&shallow) + 72), QK_VALUES_EXACT, m);
        OK(qk_op_prepare(s.op, m));
        for (int split = 1; split <= sized(3, QK_MAX_SPLIT); split++) {
            qk_plan plan = plan_with(&s, &tilings[i], split, m);
            expect_product(&s, &plan, m);
            plan.teams = 2 + split % 2;
            if (qk_check_plan(qk_op_problem(s.op), qk_op_target(s.op), &plan, m) == QK_OK) expect_product(&s, &plan, m);
        }
        subject_close(&s);
    }
}

typedef struct random_case {
    qk_op_desc desc;
    qk_plan plan;
    int64_t m;
} random_case;

/* False if what it drew cannot run, or would take too long. */
static bool draw_case(qk_random *random, format_id format, const qk_tiling *tiling, random_case *drawn) {
    qk_plan *plan = &drawn->plan;
    *plan = (qk_plan){*tiling, (int)qk_random_between(random, 1, QK_MAX_SPLIT), tiling->stages, 1};
    if (qk_tiling_has_teams(tiling)) plan->teams = (int)qk_random_between(random, 1, 4);
    if (!plan->stages) plan->stages = (int)qk_random_between(random, 2, qk_random_between(random, 2, MOST_STAGES));
    const int64_t most_k = qk_random_bits(random) % 3 ? 4 * k_of_one_turn(plan) : (int64_t)TILE_K * (plan->split + 2);
    const int64_t k = least_k(format) + 8 * qk_random_between(random, 0, most_k / 8);
    const int64_t n = qk_random_between(random, 1, sized(2, 5) * block_channels(tiling));
    drawn->m = qk_random_between(random, 1, sized(2, 5) * tiling->tokens);
    drawn->desc = layer_desc(format, n, k);
    drawn->desc.bias_type = (qk_type)qk_random_between(random, QK_F16, QK_F32);

    const int64_t work = qk_round_up(drawn->m, qk_max(tiling->tokens, 32)) * qk_round_up(n, block_channels(tiling)) * k;
    qk_problem problem;
    qk_target target;
    OK(qk_problem_from_desc(&drawn->desc, &problem));
    OK(qk_target_from_name(qk_context_target(suite.context), &target));
    return work <= sized(1 << 25, 1 << 28) && qk_check_plan(&problem, &target, plan, drawn->m) == QK_OK;
}

static void expect_random_case(qk_random *random, format_id format, const qk_tiling *tiling) {
    random_case drawn;
    for (int attempt = 0; !draw_case(random, format, tiling, &drawn); attempt++)
        if (attempt == 100000) FAIL("no case suits a tiling of %d tokens", tiling->tokens);
    qk_trial_desc desc = {.inputs = {.max_m = drawn.m, .one_hot_every = 5, .bias = qk_random_bits(random) & 1}};
    desc.x_gap = 8 * qk_random_between(random, 0, 2);
    desc.y_gap = qk_random_between(random, 0, 3);
    desc.y_offset = (int)qk_random_between(random, 0, 2);
    const qk_layout layout = (qk_layout)qk_random_between(random, QK_LAYOUT_PLAIN, QK_LAYOUT_AWQ);
    subject s;
    subject_make(&s, drawn.desc, layout, qk_random_bits(random) % 4 ? QK_VALUES_EXACT : QK_VALUES_RANDOM);
    subject_load(&s, desc);
    qk_args args = qk_trial_args(&s.trial, drawn.m);
    if (qk_random_bits(random) % 4 == 0) args.flags = QK_ARGS_NO_OVERLAP;
    expect_args(&s, &drawn.plan, &args);
    subject_close(&s);
}

TEST(random_plans) {
    qk_random random = {suite.seed};
    for (format_id format = 0; format < FORMAT_COUNT; format++) {
        if (!backend_has(format)) continue;
        qk_tiling tilings[QK_MAX_TILINGS];
        const int count = tilings_of(format, tilings);
        for (int i = 0; i < 2 * count; i++) expect_random_case(&random, format, &tilings[i % count]);
    }
}

/* One op and one packed layer serve both loops, with every plan that tuning may store, and with no workspace. */
TEST(default_backend_mixes_loops) {
    if (suite.backend != QK_BACKEND_WGMMA) return;
    enum { M = 7 };
    qk_op_desc desc = layer_desc(USUAL, 40, 1096);
    desc.backend = QK_BACKEND_DEFAULT;
    subject s;
    subject_open(&s, desc, QK_VALUES_EXACT, M);
    assert_int_equal(qk_workspace_size(s.op, 4096), 0);
    qk_plan plans[QK_MAX_CANDIDATES];
    const int count = qk_op_candidates(s.op, M, plans);
    int with_wgmma = 0;
    for (int i = 0; i < count; i++) {
        with_wgmma += qk_uses_wgmma(&plans[i].tiling);
        expect_product(&s, &plans[i], M);
    }
    assert_in_range(with_wgmma, 1, count - 1);
    subject_close(&s);
}
