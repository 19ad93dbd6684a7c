/* Sizes, strides and alignments, with the op's own plans. */
#include "suite.h"

TEST(every_m) {
    for (qk_values values = suite.large ? QK_VALUES_RANDOM : QK_VALUES_EXACT; values <= QK_VALUES_EXACT; values++) {
        subject s;
        subject_open(&s, layer_desc(USUAL, sized(19, 1000), sized(136, 2056)), values, 300);
        for (int64_t m = 0; m <= 300; m++) expect_product(&s, NULL, m);
        subject_close(&s);
    }
}

TEST(every_n) {
    for (int64_t n = 1; n <= 300; n += n < sized(18, 300) ? 1 : 23)
        expect_layer(layer_desc(USUAL, n, 264), QK_VALUES_EXACT, (int64_t[]){1, 17, sized(0, 140), 0});
}

TEST(every_k) {
    const format_id formats[] = {ROW_NO_ZEROS, G32_INT_BF16};
    for (size_t i = 0; i < QK_COUNT_OF(formats); i++)
        for (int64_t k = least_k(formats[i]); k <= sized(264, 1160); k += 8)
            expect_layer(layer_desc(formats[i], 32, k), QK_VALUES_EXACT, (int64_t[]){2, sized(0, 70), 0});
}

TEST(short_last_groups) {
    for (format_id format = 0; format < FORMAT_COUNT; format++) {
        const int64_t group = least_k(format) - 8;
        if (!backend_has(format) || group == 0) continue;
        const int64_t tails[] = {8, group / 2, group - 8};
        for (size_t i = 0; i < QK_COUNT_OF(tails); i++)
            expect_layer(layer_desc(format, 40, 2 * group + tails[i]), QK_VALUES_EXACT,
                         (int64_t[]){8, sized(0, 200), 0});
    }
}

/* Shapes on which other libraries have failed. */
TEST(reported_shapes) {
    const struct {
        format_id format;
        int64_t n, k;
    } shapes[] = {
        {G256_INT_TO_F32, sized(64, 2048), 10944}, /* DeepSeek-V2-Lite: K is no multiple of 128 */
        {USUAL, 464, 232},                         /* a shard of an expert */
        {G32_INT_BF16, sized(96, 2880), 2880},     /* gpt-oss */
        {ROW_NO_ZEROS, 32, 16},                    /* K is one tensor instruction deep */
        {USUAL, 320, 256},                         /* a shard that ends inside a block of 128 */
        {USUAL, 16, 256},
        {USUAL, 8, 4096},
        {USUAL, 1, 4096},
        {USUAL, 3072, 256},
        {USUAL, sized(1001, 151937), 256}, /* an odd vocabulary */
    };
    for (size_t i = 0; i < QK_COUNT_OF(shapes); i++) {
        const int64_t *tokens = suite.large ? (int64_t[]){1, 2, 17, 130, 0} : (int64_t[]){2, 0};
        const qk_op_desc desc = layer_desc(shapes[i].format, shapes[i].n, shapes[i].k);
        expect_layer(desc, QK_VALUES_RANDOM, tokens);
        expect_layer(desc, QK_VALUES_EXACT, tokens);
    }
    if (!suite.large) return;
    expect_layer(layer_desc(USUAL, 4096, 14336), QK_VALUES_EXACT, (int64_t[]){1, 64, 1000, 4096, 0});
    /* More rows of blocks than a grid's second dimension would hold, in the last, open bucket of M. */
    expect_layer(layer_desc(USUAL, 8, 136), QK_VALUES_EXACT, (int64_t[]){70001, 600001, 0});
    /* Narrow enough to split K at the start of that bucket, and then too many tokens for the workspace. */
    expect_layer(layer_desc(USUAL, 8, 16384), QK_VALUES_EXACT, (int64_t[]){11264, 34000, 0});
}

TEST(strides_and_alignment) {
    const format_id formats[] = {USUAL, G256_INT_TO_F32};
    const qk_trial_desc descs[] = {{.x_gap = 64},
                                   {.y_gap = 1},
                                   {.y_offset = 1},
                                   {.y_gap = 2, .y_offset = 2},
                                   {.x_gap = 8, .y_gap = 301, .y_offset = 3}};
    for (size_t f = 0; f < QK_COUNT_OF(formats); f++) {
        for (int64_t n = 70; n <= 71; n++) {
            subject s;
            subject_make(&s, layer_desc(formats[f], n, 520), QK_LAYOUT_GPTQ, QK_VALUES_EXACT);
            for (size_t i = 0; i < QK_COUNT_OF(descs); i++) {
                qk_trial_desc desc = descs[i];
                desc.inputs.max_m = 70;
                subject_load(&s, desc);
                expect_product(&s, NULL, 2);
                expect_product(&s, NULL, desc.inputs.max_m);
            }
            subject_close(&s);
        }
    }
}

/* Narrow and deep, so that a plan splits K if it can. */
TEST(no_workspace) {
    subject s;
    subject_open(&s, layer_desc(USUAL, 40, sized(2048, 16384)), QK_VALUES_EXACT, 70);
    for (int64_t m = 1; m <= 70; m += 23) {
        qk_args args = qk_trial_args(&s.trial, m);
        expect_args(&s, NULL, &args);
        args.workspace = NULL;
        args.workspace_bytes = 0;
        expect_args(&s, NULL, &args);
    }
    subject_close(&s);
}
