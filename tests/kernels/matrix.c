/* Formats, activations, outputs and epilogues in combination. */
#include "cases.h"
#include "pairwise.h"

#include "harness/random.h"

/* What is no factor of the matrix: run-time arguments, and the layout. */
static void vary_the_rest(qk_random *random, layer_case *drawn) {
    qk_op_desc *desc = &drawn->desc;
    const bool has_scales = desc->output != QK_INT32;
    desc->k -= 8 * qk_random_between(random, 0, 16);
    if (desc->group_count != QK_AUTO)
        desc->group_count = qk_random_between(random, desc->group_count / 2, desc->group_count);
    desc->n -= qk_random_between(random, 0, 8) * (desc->gate ? 2 : 1);
    desc->bias_type = (qk_type)qk_random_between(random, QK_F16, QK_F32);
    if (has_scales && qk_random_bits(random) % 2)
        desc->global_scales = qk_random_between(random, 1, QK_MAX_GLOBAL_SCALES);
    if (desc->gate && qk_random_bits(random) % 2) desc->flags |= QK_OP_GATE_INTERLEAVED;
    drawn->trial.x_gap = 16 * qk_random_between(random, 0, 1);
    drawn->trial.y_gap = qk_random_between(random, 0, 3);
    drawn->trial.y_offset = (int)qk_random_between(random, 0, 1);
    drawn->trial.inputs.one_hot_every = 3;

    qk_problem problem;
    qk_layout layouts[QK_MAX_LAYOUTS];
    OK(qk_problem_from_desc(desc, &problem));
    drawn->layout = layouts[qk_random_between(random, 0, qk_layouts_of(&problem, layouts) - 1)];
}

/* Both backends get the same layers, which then share the kernels that pack them. */
TEST(pairwise_matrix) {
    static combination list[MOST_COMBINATIONS];
    static int count;
    if (!count) count = cover_pairs(suite.seed, suite.long_run, sized(166, 600), sized(584, 2120), list);
    qk_random random = {suite.seed};
    int turns[QK_E4M3 + 1] = {0}; /* through the tilings, for each type of activation */
    for (int i = 0; i < count; i++) {
        layer_case drawn = {
            .desc = list[i].desc, .trial.inputs = list[i].inputs, .tokens = {sized(11, 5), sized(0, 290)}};
        drawn.tiling = (int)(suite.seed % QK_MAX_TILINGS) + ++turns[drawn.desc.activation];
        drawn.wide = i % 2;
        drawn.sm_count = i % 3 ? 0 : 1;
        drawn.unpack = is_last_backend();
        vary_the_rest(&random, &drawn);
        add_case(drawn);
    }
    expect_cases();
}

TEST(named_formats) {
    int turn = 0;
    for (const qk_format *format = qk_named_formats; format->name; format++) {
        layer_case named = case_of(format, sized(37, 333), sized(512, 2304));
        /* The matrix multiplies all of their parts, so the simulator gives each to one loop. */
        if (++turn % 2 == is_last_backend() || suite.large) named.tokens[0] = sized(7, 70);
        named.tiling = turn;
        named.unpack = is_last_backend();
        named.trial.inputs.one_hot_every = 3;
        add_case(named);
    }
    layer_case gguf_only[] = {case_of(&(qk_format){.layout = QK_LAYOUT_GGUF_IQ4_NL}, 37, 160),
                              case_of(&(qk_format){.layout = QK_LAYOUT_GGUF_MXFP4}, 37, 160)};
    for (size_t i = 0; i < QK_COUNT_OF(gguf_only) && is_last_backend(); i++) {
        gguf_only[i].unpack = true;
        add_case(gguf_only[i]);
    }
    expect_cases();
}

/* With fp16 sums even a whole row's scale goes on the weights. */
TEST(formats_with_f16_sums) {
    const qk_format formats[] = {
        {.weight = QK_UINT2, .group_size = QK_WHOLE_ROW, .scale_type = QK_F32, .zeros = QK_ZEROS_FLOAT},
        {.weight = QK_E2M1, .group_size = 32, .scale_type = QK_E8M0, .gate = QK_GATE_SILU},
        {.weight = QK_INT8, .group_size = QK_WHOLE_ROW},
        {.weight = QK_LUT3, .group_size = 16, .scale_type = QK_INT6}};
    for (int i = 0; i < (int)QK_COUNT_OF(formats) && suite.backend == QK_BACKEND_MMA; i++) {
        layer_case summed = case_of(&formats[i], 70, 392);
        summed.desc.flags = QK_OP_F16_ACCUMULATE;
        summed.tokens[0] = sized(11, 150);
        summed.tiling = i + 1;
        add_case(summed);
    }
    expect_cases();
}
