/* The forms that scales and zeros take to keep narrow codes compact. */
#include "cases.h"

#include "problem/packed.h"

static bool is_apart(const qk_op_desc *desc) {
    qk_problem problem;
    OK(qk_problem_from_desc(desc, &problem));
    return qk_packing_of(&problem).groups_apart;
}

static layer_case apart_case(const qk_format *format, int64_t n, int64_t k) {
    layer_case layer = case_of(format, n, k);
    assert_true(is_apart(&layer.desc));
    layer.tokens[0] = sized(11, 290);
    layer.trial.inputs.one_hot_every = 3;
    return layer;
}

static bool suits_the_run(const qk_problem *problem, const qk_tiling *tiling) {
    (void)problem;
    return is_thorough() || tiling->tokens == 8 || tiling->tokens == 128;
}

/* Blocks, teams and warps that share K start inside a group, and with one SM a persistent block starts again. There
 * are more groups than one fetch brings. */
TEST(groups_apart_in_every_tiling) {
    layer_case layer = apart_case(&(qk_format){QK_FORMAT(UINT2, 384, F16, INT)}, sized(150, 600), sized(3584, 4352));
    layer.sm_count = 1;
    layer.only_exact = !suite.large;
    add_for_tilings(layer, suits_the_run);
    expect_cases();
}

/* K ends inside a tile and a group, and N inside a block of channels. */
TEST(groups_apart_of_every_kind) {
    static const qk_format formats[] = {
        {QK_FORMAT(UINT2, 256, F16, INT), .layout = QK_LAYOUT_GPTQ, .flags = QK_OP_ACT_ORDER},
        {QK_FORMAT(INT3, 64, BF16, INT), .group_channels = 24, .activation = QK_INT8, .x_scales = QK_X_SCALES_BLOCK},
        {QK_FORMAT(INT4, 128, F32, NONE), .group_channels = 128, .gate = QK_GATE_SILU},
        {QK_FORMAT(UINT2, 256, BF16, FLOAT), .activation = QK_BF16, .global_scales = 2},
        {QK_FORMAT(UINT7, 16, F32, OFFSET), .group_channels = QK_ALL_CHANNELS},
        {QK_FORMAT(E2M1, 32, E8M0, NONE), .group_channels = 32},
        {QK_FORMAT(UINT1, 64, UINT6, OFFSET)},
        {QK_FORMAT(INT1, 128, INT6, NONE)},
        {QK_FORMAT(LUT1, 512, LUT8, NONE)}};
    for (int i = 0; i < (int)QK_COUNT_OF(formats); i++) {
        layer_case layer = apart_case(&formats[i], sized(142, 602), sized(1544, 4616));
        layer.tiling = 1 + i / 2;
        layer.unpack = is_last_backend();
        add_case(layer);
    }
    expect_cases();
}

TEST(zeros_of_one_bit) {
    for (int i = 0; i < 3; i++) {
        const qk_type activations[] = {QK_BF16, QK_F16, QK_INT8};
        const qk_format format = {QK_FORMAT(UINT1, 16 << i, F16, INT), .activation = activations[i]};
        layer_case layer = case_of(&format, sized(40, 602), 392);
        assert_false(is_apart(&layer.desc));
        layer.tokens[0] = sized(11, 290);
        layer.tiling = 1 + i;
        layer.unpack = is_last_backend();
        add_case(layer);
    }
    expect_cases();
}
