/* Paths through a kernel that only some formats, tilings and sizes take together. */
#include "cases.h"

#include "plan/geometry.h"
#include "plan/pace.h"
#include "runtime/op.h"

static layer_case named_case(const char *name, qk_type activation, int64_t n, int64_t k) {
    qk_format format = *qk_find_format(qk_named_formats, name);
    if (format.weight == QK_NF4) format.weight = QK_LUT4; /* the same kernels, with a table that can be exact */
    format.activation = activation;
    format.x_scales = activation == QK_E4M3 ? QK_X_SCALES_BLOCK : QK_X_SCALES_NONE;
    return case_of(&format, n, k);
}

static bool is_lowest_persistent(const qk_problem *problem, const qk_tiling *tiling) {
    return qk_tiling_is_persistent(problem, tiling) && (is_thorough() || tiling->tokens == 128);
}

/* Blocks take unequal numbers of places. K is an odd number of tiles, so places start at each stage and parity. */
static void add_persistent(layer_case layer, bool (*wanted)(const qk_problem *, const qk_tiling *)) {
    layer.sm_count = 2;
    layer.tokens[0] = 3;
    layer.tokens[1] = sized(259, 2500);
    layer.only_exact = !suite.large;
    layer.trial.inputs = (qk_inputs){.bias = true, .residual = QK_RESIDUAL_IN_PLACE, .brief = true};
    add_for_tilings(layer, wanted);
}

TEST(persistent_blocks) {
    if (suite.backend != QK_BACKEND_WGMMA) return;
    const int64_t n = sized(530, 1300), k = 328;
    add_persistent((layer_case){.desc = layer_desc(G256_INT_TO_F32, n, k)}, qk_tiling_is_persistent);
    add_persistent(named_case("bnb-nf4", QK_F16, n, k), is_lowest_persistent);    /* its tables are filled once */
    add_persistent(named_case("fp8-block", QK_E4M3, n, k), is_lowest_persistent); /* the loop that scales sums */
    expect_cases();
}

static bool is_high(const qk_problem *problem, const qk_tiling *tiling) {
    (void)problem;
    return is_thorough() ? tiling->tokens >= 64 : tiling->tokens == (qk_uses_wgmma(tiling) ? 256 : 64);
}

/* 25 tiles of 64 tokens and 7 of 256 each make two bands, of which the last is shorter. */
TEST(uneven_bands) {
    const layer_case layer = {.desc = layer_desc(USUAL, sized(130, 1300), 136),
                              .tokens = {1600, sized(0, 3300)},
                              .only_exact = true,
                              .trial.inputs.brief = true};
    add_for_tilings(layer, is_high);
    expect_cases();
}

static bool has_couriers(const qk_problem *problem, const qk_tiling *tiling) {
    return qk_tiling_has_couriers(problem, tiling) &&
           (is_thorough() || tiling->tokens == (problem->k == 128 ? 128 : 256));
}

/* Rows of y are whole chunks apart, but N ends within one, and the last block's second warpgroup has no channel. */
static void add_by_couriers(layer_case layer) {
    layer.sm_count = 2;
    layer.tokens[0] = 3;
    layer.tokens[1] = sized(259, 2500);
    layer.only_exact = !suite.large;
    layer.trial = (qk_trial_desc){.inputs = {.bias = true, .brief = true}, .y_gap = 16 - layer.desc.n / 2 % 8};
    add_for_tilings(layer, has_couriers);
}

TEST(couriers) {
    if (suite.backend != QK_BACKEND_WGMMA) return;
    /* With one tile of K a warpgroup has its next order ready at once. */
    for (int64_t k = 128; k <= 384; k += 256) {
        layer_case layer = named_case("q4_0", k == 128 ? QK_F16 : QK_BF16, sized(298, 1322), k);
        layer.desc.gate = k == 128 ? QK_GATE_SILU : QK_GATE_GELU;
        add_by_couriers(layer);
    }
    expect_cases();
}

/* N is five blocks wide. On four SMs one, two and three tiles of M then leave a last wave that is split by K and by
 * channels, one that is split by K alone, and one too full to split. The fifth SM has no partner. On 14 SMs, one tile
 * of M fills no wave, and three leave some pairs without a last place. */
static void add_with_last_wave(layer_case layer, bool (*wanted)(const qk_problem *, const qk_tiling *)) {
    layer.split = 2;
    layer.tokens[0] = 3;
    layer.tokens[1] = 259;
    layer.tokens[2] = sized(0, 1100);
    layer.only_exact = !suite.large;
    layer.trial.inputs.bias = layer.trial.inputs.brief = true;
    layer.sm_count = 5;
    add_for_tilings(layer, wanted);
    layer.sm_count = 14;
    add_for_tilings(layer, wanted);
}

static bool has_two_strips(const qk_problem *problem, const qk_tiling *tiling) {
    return qk_tiling_is_persistent(problem, tiling) && tiling->strips == 2;
}

TEST(split_last_waves) {
    if (suite.backend != QK_BACKEND_WGMMA) return;
    layer_case plain = {.desc = layer_desc(G256_INT_TO_F32, 630, 328)}, gated = named_case("q4_0", QK_F16, 624, 384);
    plain.trial.inputs.residual = QK_RESIDUAL_IN_PLACE;
    add_with_last_wave(plain, qk_tiling_is_persistent);
    /* Here the second half of the last tile has no channel. */
    add_with_last_wave(named_case("fp8-block", QK_E4M3, 530, 328), is_lowest_persistent);
    plain.desc.n = 1250; /* for blocks that are twice as wide */
    add_with_last_wave(plain, has_two_strips);
    gated.desc.gate = QK_GATE_SILU;
    add_with_last_wave(gated, has_couriers);
    gated.trial.y_gap = 1; /* couriers cannot store such rows */
    add_with_last_wave(gated, has_couriers);
    expect_cases();
}

static bool has_double_steps(const qk_problem *problem, const qk_tiling *tiling) {
    const qk_packing packing = qk_packing_of(problem);
    return qk_step_tiles(problem, &packing, tiling) == 2;
}

/* The steps do not go evenly into the parts of K, and tiles of M are low, full, and full but for the last. */
TEST(double_steps) {
    if (suite.backend != QK_BACKEND_WGMMA) return;
    const qk_format formats[] = {
        {.weight = QK_UINT4, .group_size = 128, .zeros = QK_ZEROS_CONSTANT, .zero = 8},
        {.weight = QK_UINT3, .group_size = 256, .zeros = QK_ZEROS_INT, .activation = QK_BF16},
        {.weight = QK_UINT2, .group_size = 128, .zeros = QK_ZEROS_INT, .flags = QK_OP_ACT_ORDER},
        {.weight = QK_LUT2, .group_size = 128},
        /* These have scales on the weights, or on the final sums. */
        {.layout = QK_LAYOUT_GGUF_Q2_K},
        {.layout = QK_LAYOUT_GGUF_Q3_K, .activation = QK_BF16},
        {.weight = QK_TERNARY, .group_size = QK_WHOLE_ROW}};
    for (size_t i = 0; i < QK_COUNT_OF(formats); i++) {
        layer_case layer = case_of(&formats[i], sized(147, 1300), sized(13, 41) * 256);
        layer.tokens[0] = 1;
        layer.tokens[1] = 16;
        layer.tokens[2] = 31;
        layer.trial = (qk_trial_desc){.inputs = {.bias = true, .one_hot_every = 3}, .x_gap = 8};
        add_for_tilings(layer, has_double_steps);
    }
    expect_cases();
}

static bool is_abreast(const qk_problem *problem, const qk_tiling *tiling) {
    return tiling->abreast && (is_thorough() || tiling->tokens == 16 || problem->gate);
}

/* N is 14 tiles, the last ragged. Blocks of three teams leave one pair no tile to share. Blocks of four are all full
 * on four SMs, and on six most have two teams with no place. The larger M has several tiles. */
TEST(teams_abreast) {
    if (suite.backend != QK_BACKEND_WGMMA) return;
    static const struct {
        qk_format format;
        qk_gate gate;
        int teams, split, sm_count;
    } launches[] = {
        {{.layout = QK_LAYOUT_GGUF_Q2_K}, QK_GATE_NONE, 3, 2, 4},
        {{.layout = QK_LAYOUT_GGUF_Q2_K}, QK_GATE_NONE, 4, 2, 4},
        {{.layout = QK_LAYOUT_GGUF_Q2_K}, QK_GATE_NONE, 2, 3, 6},
        {{.weight = QK_LUT3, .group_size = 128}, QK_GATE_NONE, 3, 2, 4},
        {{.weight = QK_LUT3, .group_size = 128}, QK_GATE_NONE, 4, 2, 6},
        {{.weight = QK_UINT2, .group_size = 128, .zeros = QK_ZEROS_INT, .activation = QK_BF16}, QK_GATE_SILU, 3, 2, 4}};
    for (size_t i = 0; i < QK_COUNT_OF(launches); i++) {
        layer_case layer = case_of(&launches[i].format, 850, sized(8, 41) * 256);
        layer.desc.gate = launches[i].gate;
        layer.teams = launches[i].teams;
        layer.split = launches[i].split;
        layer.sm_count = launches[i].sm_count;
        layer.tokens[0] = 7;
        layer.tokens[1] = sized(i == 0 ? 19 : 0, 70);
        layer.only_exact = !suite.large;
        layer.trial.inputs = (qk_inputs){.bias = true, .residual = QK_RESIDUAL_IN_PLACE, .brief = true};
        add_for_tilings(layer, is_abreast);
        layer.desc.n = 40; /* the pair's second block has no place at all */
        if (i == 0) add_for_tilings(layer, is_abreast);
    }
    expect_cases();
}

/* Without overlap a large launch uses only a part of its plan's ring, and lays shared memory out by that. */
TEST(shallow_rings) {
    if (suite.backend != QK_BACKEND_WGMMA) return;
    enum { M = 13 };
    const qk_plan plan = {.tiling = {.tokens = 16, .strips = 1, .n_warps = 4, .k_warps = 1, .scale_on_sums = true},
                          .split = 2,
                          .stages = 6,
                          .teams = 2};
    subject s;
    subject_open(&s, layer_desc(USUAL, 4100, 4096), QK_VALUES_EXACT, M);
    const qk_problem *problem = qk_op_problem(s.op);
    const qk_pace pace = qk_pace_of(problem, &s.op->packing, qk_op_target(s.op), &plan,
                                    qk_block_count(problem, &plan, M), suite.gpu.sm_count, false);
    assert_true(pace.stages < plan.stages && pace.heads.count > 0);
    qk_args args = qk_trial_args(&s.trial, M);
    args.flags = QK_ARGS_NO_OVERLAP;
    expect_args(&s, &plan, &args);
    subject_close(&s);
}

/* The decoder depends only on whether a tiling scales its sums, and the loops share it. */
static bool suits_mxfp4(const qk_problem *problem, const qk_tiling *tiling) {
    (void)problem;
    return is_thorough() || (qk_uses_wgmma(tiling) ? tiling->strips == 2 : tiling->tokens == 8);
}

/* Rows run from the least e8m0 scale to the largest at which a sum still fits fp32. */
static void spread_scales(qk_layer *layer) {
    const int64_t groups = layer->problem.group_count, n = layer->problem.n;
    for (int64_t i = 0; i < n * groups; i++) layer->scales[i] = (uint8_t)(i / groups * 232 / n + i % 5);
}

/* e2m1's exponent bias goes into the sums, the scales or the codes, by tiling and activation. */
TEST(mxfp4_in_every_tiling) {
    for (qk_type activation = QK_F16; activation <= QK_BF16; activation++) {
        layer_case layer = named_case("mxfp4", activation, 150, 416);
        layer.desc.output = QK_F32;
        layer.tokens[0] = sized(11, 290);
        layer.trial.inputs.one_hot_every = 3;
        add_for_tilings(layer, suits_mxfp4);
        layer.edit = spread_scales;
        layer.only_random = true;
        add_for_tilings(layer, suits_mxfp4);
    }
    expect_cases();
}

static bool suits_long_rows(const qk_problem *problem, const qk_tiling *tiling) {
    (void)problem;
    return is_thorough() || tiling->tokens == 8;
}

/* A row spans three second-level scales, which change at another group in each. So a lane must fetch them again. */
TEST(two_level_scales_of_long_rows) {
    for (int64_t group_size = 16; group_size <= (is_thorough() ? 256 : 64); group_size *= 4) {
        layer_case layer = named_case("bnb-nf4", QK_F16, 22, 555 * group_size);
        layer.desc.group_size = group_size;
        layer.tokens[0] = 2;
        layer.only_exact = !suite.large;
        add_for_tilings(layer, suits_long_rows);
    }
    expect_cases();
}

/* A spare group makes sure of padding. With one SM, a thread of the gather makes several trips along a long row. */
static void add_gathered(qk_type activation, int64_t k) {
    const qk_format format = {.weight = QK_UINT4,
                              .group_size = 128,
                              .zeros = QK_ZEROS_CONSTANT,
                              .zero = 8,
                              .activation = activation,
                              .flags = QK_OP_ACT_ORDER};
    layer_case layer = case_of(&format, 8, k);
    layer.desc.group_count = k / 128 + 2;
    layer.sm_count = 1;
    layer.tokens[0] = 2;
    layer.only_exact = true;
    add_case(layer);
}

TEST(gathers_of_awkward_rows) {
    if (!is_last_backend()) return;
    add_gathered(QK_F16, 8200);
    add_gathered(QK_INT8, 8200);                                  /* ends in half of a 16-byte copy */
    add_gathered(QK_F16, suite.context->target.shared_bytes / 2); /* the shortest that is too long to stage */
    expect_cases();
}
