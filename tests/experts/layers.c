/* Products and layers that go by top-k ids. */
#include "rig.h"

#include "harness/timing.h"

#include <math.h>

enum { HIDDEN = 136, WIDTH = 144, EXPERTS = 9 };

typedef struct layer_case {
    qk_format format; /* of the first product; down is the same without a gate */
    qk_backend backend;
    bool has_down;
    int64_t experts, n, k;
    qk_mixture_desc routing; /* without its banks */
} layer_case;

static qk_op_desc desc_of(const layer_case *of, bool down) {
    qk_op_desc desc = expert_desc(&of->format, of->backend, of->experts, of->n, of->k);
    if (!down) return desc;
    desc.k = qk_output_width(&desc);
    desc.n = of->k;
    desc.gate = QK_GATE_NONE;
    desc.flags &= ~(uint64_t)QK_OP_GATE_INTERLEAVED;
    return desc;
}

static qk_mixture *mixture_of(const layer_case *of) {
    qk_mixture_desc desc = of->routing;
    const qk_op_desc first = desc_of(of, false), second = desc_of(of, true);
    desc.first = new_bank(&first, of->format.layout, desc.awkward);
    if (of->has_down) desc.second = new_bank(&second, of->format.layout, desc.awkward);
    return new_mixture(&desc);
}

static bool is_possible(const layer_case *of) {
    return of->format.activation != QK_E4M3 || rig.target.capability >= 89;
}

static void check_cases(const layer_case *cases, int count) {
    for (const layer_case *of = cases; of < cases + count; of++) {
        for (int down = 0; down <= of->has_down && is_possible(of); down++) {
            const qk_op_desc desc = desc_of(of, down);
            will_launch(&desc, of->routing.tokens * of->routing.top_k, NULL);
        }
    }
    compile_noted();
    for (const layer_case *of = cases; of < cases + count; of++) {
        if (is_possible(of)) check_mixture(mixture_of(of), NULL, of->format.name);
        release_all(NULL);
    }
}

static layer_case usual_layer(int loop, int64_t tokens, int64_t top_k) {
    layer_case layer = {usual_format,
                        rig.backends[loop % rig.backend_count],
                        true,
                        EXPERTS,
                        2 * (int64_t)WIDTH,
                        HIDDEN,

                        {.tokens = tokens, .top_k = top_k, .weight_type = QK_F32, .seed = 1}};
    layer.format.gate = QK_GATE_SILU;
    return layer;
}

/* These have tables, second levels, global scales or groups that lie beside an expert's tiles. */
static bool is_in_brief_run(const char *name) {
    return !strcmp(name, "bnb-nf4") || !strcmp(name, "nvfp4") || !strcmp(name, "uint2-g256");
}

TEST(formats_by_ids) {
    static layer_case cases[192];
    int count = 0;
    for (int i = 0; qk_family(i); i++) {
        const qk_format *format = qk_family(i);
        if (rig.brief && !is_in_brief_run(format->name)) continue;
        for (int j = 0; j < (rig.brief ? 1 : 3); j++) {
            const qk_mixture_desc routing = {.tokens = j < 2 ? 3 : 300,
                                             .top_k = 2,
                                             .weight_type = count % 2 ? QK_F16 : 0,
                                             .awkward = count % 2 == 0,
                                             .seed = (uint64_t)i};
            assert_true(count < (int)QK_COUNT_OF(cases));
            cases[count] =
                (layer_case){*format, rig.backends[count % rig.backend_count], false, 5, WIDTH, 512, routing};
            count++;
        }
    }
    assert_true(count >= 2);
    check_cases(cases, count);
}

TEST(top_k_1_to_8) {
    layer_case cases[4 * 9];
    int count = 0;
    for (int top_k = 1; top_k <= 9; top_k++) { /* 9 takes a second round of loads */
        for (int i = 0; i < (rig.brief ? 1 : 4); i++) {
            cases[count] = usual_layer(top_k + i, i < 2 ? 1 + top_k % 3 : 200, top_k);
            cases[count].routing.awkward = top_k % 4 < 2;
            cases[count++].routing.weight_type = (qk_type)(top_k % 4);
        }
    }
    check_cases(cases, count);
}

#define FORMAT(name_, layout_, weight_, group_size_, scale_type_)                                                      \
    .name = (name_), .layout = QK_LAYOUT_##layout_, .weight = QK_##weight_, .group_size = (group_size_),               \
    .scale_type = QK_##scale_type_

/* The second has no gate, so that its products share their kernel. */
static const layer_case real_kinds[] = {
    {{FORMAT("gpt-oss", ROWS, E2M1, 32, E8M0), .activation = QK_BF16, .gate = QK_GATE_CLAMPED,
      .flags = QK_OP_GATE_INTERLEAVED},
     .n = 192,
     .k = 160,
     .routing = {.top_k = 4, .routing_flags = QK_ROUTING_INT64_IDS, .weight_type = QK_BF16, .awkward = true}},
    {{FORMAT("block FP8", PLAIN, E4M3, 128, F32), .group_channels = 128, .activation = QK_E4M3,
      .x_scales = QK_X_SCALES_BLOCK},
     .n = 136,
     .k = 264,
     .routing = {.top_k = 2, .routing_flags = QK_ROUTING_WEIGHTS_ON_INPUT, .weight_type = QK_F32}},
    {{FORMAT("act-order", GPTQ, UINT4, 128, F16), .zeros = QK_ZEROS_CONSTANT, .zero = 8, .gate = QK_GATE_SILU,
      .flags = QK_OP_ACT_ORDER},
     .n = 272,
     .k = 1160,
     .routing = {.top_k = 1, .routing_flags = QK_ROUTING_WEIGHTS_ON_INPUT, .weight_type = QK_F16}},
    {{FORMAT("int8 by token", PLAIN, INT8, QK_WHOLE_ROW, F32), .activation = QK_INT8, .x_scales = QK_X_SCALES_TOKEN,
      .output = QK_BF16, .gate = QK_GATE_GELU_TANH},
     .n = 272,
     .k = 2312,
     .routing = {.top_k = 3, .args_flags = QK_ARGS_NO_OVERLAP, .weight_type = QK_F32, .awkward = true}},
    {{FORMAT("static FP8", PLAIN, E4M3, QK_WHOLE_ROW, F32), .activation = QK_E4M3, .x_scales = QK_X_SCALES_TENSOR,
      .gate = QK_GATE_SILU},
     .n = 256,
     .k = 512,
     .routing = {.top_k = 2, .weight_type = QK_F32}}};

TEST(layers_of_real_kinds) {
    layer_case cases[3 * QK_COUNT_OF(real_kinds)];
    int count = 0;
    for (size_t i = 0; i < QK_COUNT_OF(real_kinds); i++) {
        for (int j = 0; j < (rig.brief ? 1 : 3); j++) {
            layer_case *added = &cases[count];
            *added = real_kinds[i];
            added->backend = rig.backends[count++ % rig.backend_count];
            added->experts = 6;
            added->has_down = true;
            added->routing.tokens = j < 2 ? 2 : 270;
        }
    }
    check_cases(cases, count);
}

TEST(bad_and_lopsided_ids) {
    static const int64_t high = INT64_C(1) << 32;
    static const int64_t routings[][12] = {
        {4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4},
        {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1},
        {0, -1, 8, EXPERTS, 8, 8, INT32_MAX, INT32_MIN, -2, high + 3, 1, INT64_MIN + 2}};
    for (int i = 0; i < 4; i++) {
        layer_case layer = usual_layer(i + i / 2, 4, 3);
        layer.has_down = i < 2;
        layer.routing.routing_flags = i % 2 ? QK_ROUTING_INT64_IDS : 0;
        layer.routing.awkward = i % 2;
        layer.routing.x_for_each_choice = i == 3;
        qk_mixture *mixture = mixture_of(&layer);
        for (size_t j = 0; j < QK_COUNT_OF(routings); j++) {
            OK(qk_mixture_route(mixture, routings[j]));
            check_mixture(mixture, NULL, "given ids");
        }
    }
}

TEST(expert_maps) {
    static const int32_t map[] = {-1, 8, 7, -1, 0, EXPERTS, 3, INT32_MIN, 3, 1, -1, 2};
    static const int64_t ids[] = {1, 0, 12, 4, -1, 5, 6, 8, 7, 11, INT32_MAX, 9};
    layer_case layer = usual_layer(0, 4, 3);
    layer.routing.map = map;
    layer.routing.map_size = QK_COUNT_OF(map);
    qk_mixture *mixture = mixture_of(&layer);
    OK(qk_mixture_route(mixture, ids));
    check_mixture(mixture, NULL, "a map");
    const int32_t places[] = {5, -1, -1, 0, -1, -1, 3, 4, -1, 2, -1, 1};
    assert_memory_equal(mixture->places, places, sizeof places);
}

static void check_stage(const qk_mixture *mixture, qk_stage stage) {
    qk_verdict verdict = {0};
    OK(qk_mixture_check_stage(mixture, stage, NULL, &verdict));
    if (verdict.failed) FAIL("%d tokens: %s", (int)mixture->desc.tokens, verdict.why);
}

/* Around the most choices that one launch groups, and with more chunks than a warp has lanes. */
TEST(grouping_many_tokens) {
    static const int64_t sizes[][3] = {{128, 8, 5}, {205, 5, 300}, {2900, 3, 3}, {4096, 8, 512}, {20001, 1, 4096}};
    static const int32_t map[] = {2, -1, 0, 1, 7};
    for (size_t i = 0; i < (rig.brief ? 3 : QK_COUNT_OF(sizes)); i++) {
        const layer_case layer = {usual_format,
                                  rig.backends[0],
                                  false,
                                  sizes[i][2],
                                  8,
                                  rig.brief ? 136 : 1160,

                                  {.tokens = sizes[i][0],
                                   .top_k = sizes[i][1],
                                   .routing_flags = i % 2 ? QK_ROUTING_INT64_IDS : 0,
                                   .map = i == 2 ? map : NULL,
                                   .map_size = i == 2 ? QK_COUNT_OF(map) : 0}};
        check_stage(mixture_of(&layer), QK_STAGE_GROUP);
        release_all(state);
    }
}

/* Also with rows that are no multiple of 16 bytes, and in fp32. */
TEST(combining_skips_bad_places) {
    static const int32_t places[] = {5, 6, 0, -1, INT32_MAX, 0};
    for (int i = 0; i < 3; i++) {
        layer_case layer = usual_layer(0, 3, 2);
        layer.format.gate = QK_GATE_NONE;
        layer.format.output = i ? QK_F32 : QK_F16;
        layer.n = i == 2 ? 1028 : 261;
        layer.has_down = false;
        layer.routing.awkward = true;
        qk_mixture *mixture = mixture_of(&layer);
        OK(qk_matrix_randomise(&rig.gpu, &mixture->results, -1, 1, &(qk_random){1}));
        OK(qk_gpu_upload(&rig.gpu, mixture->found_places.buffer.data, places, sizeof places));
        for (int j = 0; j < 6; j++) mixture->places[j] = places[j] < 6 ? places[j] : -1;
        check_stage(mixture, QK_STAGE_COMBINE);
    }
}

static qk_status launch(void *mixture, int index) {
    (void)index;
    return qk_mixture_launch(mixture, &(qk_stand_ins){0});
}

/* The graph holds the layer twice, so that one run's launches follow another's through the same workspace. */
TEST(a_graph_takes_new_routing) {
    for (int i = 0; i < (rig.brief ? 2 : 4); i++) {
        const layer_case layer = usual_layer(i, i < 2 ? 3 : 600, 2);
        qk_mixture *mixture = mixture_of(&layer);
        CUgraphExec graph = NULL;
        OK(launch(mixture, 0));
        OK(qk_capture(&rig.gpu, launch, mixture, 2, &graph));
        for (uint64_t seed = 0; seed < 3; seed++) {
            OK(qk_mixture_route_randomly(mixture, seed));
            check_mixture(mixture, graph, "a replay");
        }
        rig.gpu.driver->GraphExecDestroy(graph);
    }
}

/* The simulator's seed changes the order of blocks, warps and lanes. */
TEST(every_run_has_the_same_bits) {
    for (int i = 0; i < (rig.brief ? 2 : 6); i++) {
        layer_case layer = usual_layer(i, i < 2 ? 2 : i < 4 ? 64 : 1000, 8);
        if (!rig.gpu.simulated) layer.n = layer.k = 2048;
        const qk_mixture *mixture = mixture_of(&layer);
        qk_verdict verdict = {0};
        check_mixture(mixture, NULL, "the first run");
        for (int run = 0; run < (rig.gpu.simulated ? 2 : 25); run++) {
            if (rig.gpu.simulated) rig.simulator.set(QK_SIM_SEED, 100 + run);
            OK(qk_matrix_poison(&rig.gpu, &mixture->y));
            OK(qk_mixture_launch(mixture, &(qk_stand_ins){0}));
            OK(qk_judge_same(&rig.gpu, &mixture->y, &mixture->staged_y, "a later run", &verdict));
            if (verdict.failed) FAIL("%s", verdict.why);
        }
        release_all(state);
    }
}

/* Token 0 has the same x and the same choices in both, and so the same bits. */
TEST(batch_invariance) {
    for (int loop = 0; loop < (rig.brief ? 1 : rig.backend_count); loop++) {
        layer_case layer = usual_layer(loop, rig.brief ? 9 : 400, 2);
        layer.format.flags = QK_OP_BATCH_INVARIANT;
        layer.format.gate = QK_GATE_NONE;
        const qk_mixture *many = mixture_of(&layer);
        qk_mixture one = *many;
        qk_verdict verdict = {0};
        check_mixture(many, NULL, "many tokens");
        one.device.tokens = 1;
        OK(qk_gpu_fill(&rig.gpu, one.y.buffer.data, QK_POISON, 2 * (size_t)HIDDEN));
        OK(qk_mixture_launch(&one, &(qk_stand_ins){0}));
        OK(qk_judge_same(&rig.gpu, &one.y, &many->staged_y, "one token", &verdict));
        if (verdict.failed) FAIL("%s", verdict.why);
    }
}

/* The reference's, from gpt-oss's definition: gate, up, and the result. */
TEST(the_clamped_gate_has_its_values) {
    static const double known[][3] = {{1, 2, 2.5373872978}, {9, 9, 55.999625026}, {-9, -9, 1.2019067919e-05}};
    const qk_problem problem = {.gate = QK_GATE_CLAMPED, .output = QK_F32};
    for (size_t i = 0; i < QK_COUNT_OF(known); i++) {
        const qk_epilogue epilogue = {.sums = {{known[i][0], 0}, {known[i][1], 0}}, .scalar = 1};
        const qk_expected y = qk_reference_output(&problem, &epilogue);
        assert_true(fabs(y.value / known[i][2] - 1) < 1e-9 && y.bound < 1e-4);
    }
    assert_true(isnan(qk_reference_output(&problem, &(qk_epilogue){.sums = {{1, 0}, {NAN, 0}}, .scalar = 1}).value));
}

/* x += layer(x). */
TEST(a_layer_works_in_place) {
    layer_case layer = usual_layer(0, 3, 2);
    layer.routing.awkward = true;
    const qk_mixture *mixture = mixture_of(&layer);
    qk_mixture apart = *mixture, in_place = *mixture;
    qk_verdict verdict = {0};
    apart.residual = mixture->x;
    in_place.y = in_place.residual = mixture->x;
    check_mixture(&apart, NULL, "x as the residual");
    OK(qk_mixture_launch(&in_place, &(qk_stand_ins){0}));
    OK(qk_judge_same(&rig.gpu, &mixture->x, &mixture->staged_y, "in place", &verdict));
    if (verdict.failed) FAIL("%s", verdict.why);
}
