/* Formats, layouts, and what must hold of the bits of a result. */
#include "suite.h"

#include "base/numbers.h"
#include "harness/formats.h"

#include <inttypes.h>
#include <math.h>

static void expect_each_tiling(subject *s, format_id format, int split, int64_t m) {
    qk_tiling tilings[QK_MAX_TILINGS];
    const int count = tilings_of(format, tilings);
    for (int i = 0; i < count; i++) {
        const qk_plan plan = plan_with(s, &tilings[i], split, m);
        expect_product(s, &plan, m);
    }
}

TEST(every_format) {
    for (format_id format = 0; format < FORMAT_COUNT; format++) {
        for (qk_values values = QK_VALUES_RANDOM; values <= QK_VALUES_EXACT && backend_has(format); values++) {
            subject s;
            subject_open(&s, layer_desc(format, sized(75, 331), sized(424, 2088)), values, sized(15, 290));
            expect_each_tiling(&s, format, 1, sized(15, 290));
            if (format != INVARIANT) expect_each_tiling(&s, format, 2, 15);
            subject_close(&s);
        }
    }
}

/* x is a scaled permutation, so each output is one weight, and the bound is a rounding or two of that weight. */
TEST(every_weight_alone) {
    enum { K = 264 };
    for (format_id format = 0; format < INVARIANT; format++) {
        if (!backend_has(format) || least_k(format) > K) continue;
        qk_tiling tilings[QK_MAX_TILINGS];
        const int count = tilings_of(format, tilings);
        subject s;
        subject_make(&s, layer_desc(format, sized(64, 300), K), QK_LAYOUT_PLAIN, QK_VALUES_RANDOM);
        subject_load(&s, (qk_trial_desc){.inputs = {.max_m = K, .one_hot_every = 1}});
        assert_int_equal(s.trial.answers.tokens, K);
        for (int i = 0; i < count; i += suite.large ? 1 : count - 1) {
            const qk_plan plan = plan_with(&s, &tilings[i], 1, K);
            expect_product(&s, &plan, K);
        }
        subject_close(&s);
    }
}

static void expect_dense(subject *s, qk_type type) {
    qk_verdict verdict = {0};
    OK(qk_trial_check_dequantize(&s->trial, type, &verdict));
    expect_pass(s, &verdict, "# qk_dequantize");
}

/* N ends inside a word of the layouts that pack along it. */
TEST(every_layout) {
    for (format_id format = 0; format < F16_SUMS; format++) {
        for (qk_layout layout = QK_LAYOUT_PLAIN; layout <= QK_LAYOUT_AWQ; layout++) {
            subject s;
            subject_make(&s, layer_desc(format, sized(21, 333), least_k(format) + 160), layout, QK_VALUES_EXACT);
            subject_load(&s, (qk_trial_desc){.inputs.max_m = 3});
            expect_product(&s, NULL, 3);
            expect_dense(&s, QK_F32);
            subject_close(&s);
        }
    }
}

TEST(dequantize_is_exact) {
    for (format_id format = 0; format < F16_SUMS; format++) {
        subject s;
        subject_open(&s, layer_desc(format, sized(67, 515), sized(424, 1064)), QK_VALUES_RANDOM, 1);
        for (qk_type type = QK_F16; type <= QK_F32; type++) expect_dense(&s, type);
        subject_close(&s);
    }
}

TEST(every_bias_type) {
    const format_id by_output[] = {USUAL, ROW_NO_ZEROS, G256_INT_TO_F32};
    for (size_t i = 0; i < QK_COUNT_OF(by_output); i++) {
        for (qk_type type = QK_F16; type <= QK_F32; type++) {
            qk_op_desc desc = layer_desc(by_output[i], 37, 264);
            desc.bias_type = type;
            expect_layer(desc, QK_VALUES_RANDOM, (int64_t[]){8, sized(0, 200), 0});
        }
    }
}

/* A zero point of 0 is where GPTQ's "minus one" wraps or borrows. Every layout must give what the plain one does. */
TEST(extreme_zero_points) {
    enum { N = 27, K = 520, M = 4 };
    subject plain;
    subject_make(&plain, layer_desc(G256_INT_TO_F32, N, K), QK_LAYOUT_PLAIN, QK_VALUES_EXACT);
    for (int64_t i = 0; i < N * qk_group_count(&plain.layer.problem); i++)
        plain.layer.zeros[i] = plain.layer.zeros[i] & 1 ? 15 : 0;
    subject_load(&plain, (qk_trial_desc){.inputs.max_m = M});
    expect_product(&plain, NULL, M);
    for (qk_layout layout = QK_LAYOUT_GPTQ; layout <= QK_LAYOUT_AWQ; layout++) {
        qk_layer converted;
        OK(qk_layer_convert(&plain.layer, layout, &converted));
        const qk_source source = qk_layer_source(&converted);
        OK(qk_gpu_fill(&suite.gpu, plain.trial.packed.data, QK_POISON, plain.trial.packed.bytes));
        OK(qk_gpu_pack(&suite.gpu, plain.op, &source, plain.trial.packed.data));
        expect_product(&plain, NULL, M);
        qk_layer_free(&converted);
    }
    subject_close(&plain);
}

/* Neighbouring groups differ in scale by 2^8, so each part of K has a sum that fp32 holds and 16 bits do not. */
TEST(partial_sums_stay_f32) {
    enum { N = 24, K = 2048, M = 8 };
    subject s;
    subject_make(&s, layer_desc(G256_INT_TO_F32, N, K), QK_LAYOUT_PLAIN, QK_VALUES_EXACT);
    for (size_t i = 0; i < (size_t)(N * qk_group_count(&s.layer.problem)); i++)
        qk_store_float(QK_F16, s.layer.scales, i, i % 2 ? 1 : 0x1p-8);
    subject_load(&s, (qk_trial_desc){.inputs.max_m = M});
    for (int split = 1; split <= 4; split++) expect_each_tiling(&s, G256_INT_TO_F32, split, M);
    subject_close(&s);
}

static void expect_repeats(subject *s, const qk_plan *plan, int64_t m) {
    const qk_args args = qk_trial_args(&s->trial, m);
    expect_args(s, plan, &args);
    const qk_image first = copy_image(&s->trial.y.image);
    for (int repeat = 1; repeat < sized(m <= 8 ? 100 : 3, 100); repeat++) {
        OK(qk_trial_run(&s->trial, plan, &args));
        if (memcmp(first.bytes, s->trial.y.image.bytes, first.size) != 0)
            FAIL("repeat %d at m=%" PRId64 " gave other bits", repeat, m);
    }
    free(first.bytes);
}

/* Three parts are the fewest whose order of addition matters, and fp32 output hides no difference. */
TEST(repeats_give_the_same_bits) {
    qk_tiling tilings[QK_MAX_TILINGS];
    const int count = tilings_of(G256_INT_TO_F32, tilings);
    subject s;
    subject_open(&s, layer_desc(G256_INT_TO_F32, sized(16, 512), sized(384, 4096)), QK_VALUES_RANDOM, 300);
    for (int i = 0; i < count; i++) {
        const qk_plan plan = plan_with(&s, &tilings[i], 3, tilings[i].tokens);
        expect_repeats(&s, &plan, tilings[i].tokens);
    }
    if (suite.large) expect_repeats(&s, NULL, 300);
    subject_close(&s);

    subject_open(&s, layer_desc(USUAL, sized(64, 512), 256), QK_VALUES_RANDOM, 8);
    expect_repeats(&s, NULL, 8);
    subject_close(&s);
}

static void expect_bad_row_alone(subject *s, const qk_plan *plan, int64_t m, int64_t bad_row, double value) {
    const qk_problem *problem = &s->layer.problem;
    const size_t row_bytes = (size_t)problem->k * qk_type_bytes(problem->activation);
    const qk_args args = qk_trial_args(&s->trial, m);
    expect_args(s, plan, &args);
    const qk_image clean = copy_image(&s->trial.y.image), *spoilt = &s->trial.y.image;

    char *row = (char *)args.x + (size_t)bad_row * row_bytes, *saved = test_malloc(2 * row_bytes);
    for (size_t k = 0; k < (size_t)problem->k; k++) qk_store_float(problem->activation, saved + row_bytes, k, value);
    OK(qk_gpu_download(&suite.gpu, saved, row, row_bytes));
    OK(qk_gpu_upload(&suite.gpu, row, saved + row_bytes, row_bytes));
    OK(qk_trial_run(&s->trial, plan, &args));
    OK(qk_gpu_upload(&suite.gpu, row, saved, row_bytes));
    test_free(saved);

    assert_true(!isfinite(qk_load_float(spoilt->type, qk_image_row(spoilt, bad_row), 0)));
    for (int64_t i = 0; i < m; i++)
        if (i != bad_row && !same_row(&clean, i, spoilt, i))
            FAIL("%g in row %" PRId64 " of %" PRId64 " changed row %" PRId64, value, bad_row, m, i);
    free(clean.bytes);
}

/* K ends inside a tile, where reading on into the next row would bring its NaN in. */
TEST(bad_rows_spoil_no_other) {
    qk_tiling tilings[QK_MAX_TILINGS];
    const int count = tilings_of(USUAL, tilings);
    subject s;
    subject_open(&s, layer_desc(USUAL, 20, 200), QK_VALUES_RANDOM, 300);
    for (int i = 0; i < count; i++) {
        const int64_t m = tilings[i].tokens + 3;
        const qk_plan whole = plan_with(&s, &tilings[i], 1, m), split = plan_with(&s, &tilings[i], 2, m);
        expect_bad_row_alone(&s, &whole, m, 1, NAN);
        expect_bad_row_alone(&s, &split, m, m - 1, -INFINITY);
    }
    subject_close(&s);
}

/* A run takes the last M rows of x, so each token also sits in another row at each M. */
static void expect_invariant(qk_op_desc desc, int64_t max_m, bool every) {
    subject s;
    desc.flags |= QK_OP_BATCH_INVARIANT;
    desc.backend = suite.backend;
    subject_open(&s, desc, QK_VALUES_RANDOM, max_m);
    OK(qk_op_prepare(s.op, max_m));
    expect_product(&s, NULL, max_m);
    const qk_image all = copy_image(&s.trial.y.image);
    for (int64_t m = 1; m < max_m; m = every ? m + 1 : 2 * m + 1) {
        const qk_args args = qk_trial_args(&s.trial, m);
        OK(qk_trial_run(&s.trial, NULL, &args));
        for (int64_t row = 0; row < m; row++)
            if (!same_row(&all, max_m - m + row, &s.trial.y.image, row))
                FAIL("n=%" PRId64 " k=%" PRId64 ": row %" PRId64 " at m=%" PRId64 " has other bits than at m=%" PRId64,
                     desc.n, desc.k, row, m, max_m);
    }
    free(all.bytes);
    subject_close(&s);
}

TEST(batch_invariance) {
    expect_invariant(layer_desc(INVARIANT, sized(24, 136), 4104), sized(140, 4096), suite.large);
    expect_invariant(layer_desc(INVARIANT, sized(70, 4096), sized(264, 4096)), sized(300, 4096), false);
}

/* fp32 output hides no difference. */
TEST(batch_invariance_of_formats) {
    const qk_format formats[] = {{.weight = QK_E4M3,
                                  .group_size = 128,
                                  .scale_type = QK_F32,
                                  .activation = QK_E4M3,
                                  .x_scales = QK_X_SCALES_BLOCK,
                                  .output = QK_F32},
                                 {.weight = QK_LUT4, .group_size = 128, .output = QK_F32}};
    qk_target target;
    assert_int_equal(qk_target_from_name(qk_context_target(suite.context), &target), QK_OK);
    for (size_t i = 0; i < QK_COUNT_OF(formats); i++)
        if (formats[i].activation != QK_E4M3 || target.capability >= 89)
            expect_invariant(qk_format_desc(&formats[i], sized(24, 1032), sized(2056, 4104)), sized(32, 1100), false);
}
