/* The checker must pass a right output, and fail each kind of wrong one. */
#include "support.h"

#include "base/numbers.h"
#include "harness/answers.h"

#include <math.h>

enum { M = 5, N = 21, K = 264, STRIDE = N + 2, GUARD = 16 };

typedef struct example {
    qk_layer layer;
    qk_answers answers;
    unsigned char bytes[2 * GUARD + M * STRIDE * 4];
    qk_image y;
} example;

static void make_answers(example *e, int64_t n, int64_t k, int64_t max_m, qk_type output, qk_values values) {
    qk_op_desc desc = qk_op_desc_for(n, k, QK_UINT4, QK_F16);
    desc.output = output;
    qk_problem problem;
    OK(qk_problem_from_desc(&desc, &problem));
    OK(qk_layer_random(&problem, QK_LAYOUT_GPTQ, values, 1, &e->layer));
    OK(qk_answers_create(&e->layer, &(qk_inputs){.max_m = max_m, .one_hot_every = M, .bias = true}, &e->answers));
}

static void free_example(example *e) {
    qk_answers_free(&e->answers);
    qk_layer_free(&e->layer);
}

static void write_right_output(example *e) {
    const qk_type type = e->layer.problem.output;
    e->y = (qk_image){e->bytes, sizeof e->bytes, GUARD, type, M, N, STRIDE};
    memset(e->bytes, QK_POISON, sizeof e->bytes);
    for (int row = 0; row < M; row++)
        for (int column = 0; column < N; column++)
            qk_store_float(type, qk_image_row(&e->y, row), (size_t)column, e->answers.expected[column * M + row].value);
}

/* `why` is NULL for a pass. The output is right again afterwards. */
static void expect_verdict(example *e, const char *why) {
    qk_verdict verdict = {0};
    qk_judge_product(&e->answers, &e->y, 0, &verdict);
    if (verdict.failed != (why != NULL) || (why && !strstr(verdict.why, why)))
        FAIL("expected \"%s\", got \"%s\"", why ? why : "", verdict.why);
    write_right_output(e);
}

static void for_each_example(void (*test)(example *)) {
    for (qk_type output = QK_F16; output <= QK_F32; output++) {
        for (qk_values values = QK_VALUES_RANDOM; values <= QK_VALUES_EXACT; values++) {
            example e;
            make_answers(&e, N, K, M, output, values);
            write_right_output(&e);
            expect_verdict(&e, NULL);
            test(&e);
            free_example(&e);
        }
    }
}

static void spoil_each_element(example *e) {
    const size_t element = qk_type_bytes(e->y.type);
    for (int i = 0; i < M * N; i++) {
        unsigned char *at = qk_image_row(&e->y, i / N) + (size_t)(i % N) * element;
        qk_store_float(e->y.type, at, 0, i % 2 ? NAN : -INFINITY);
        expect_verdict(e, "is not finite");
        memset(at, QK_POISON, element);
        expect_verdict(e, "was not written");
        /* Exact inputs must show a change in the last bit. */
        if (e->layer.values == QK_VALUES_EXACT) *at ^= 1;
        else qk_store_float(e->y.type, at, 0, qk_load_float(e->y.type, at, 0) + 0.03);
        expect_verdict(e, "must be within");
    }
}

static void touch_each_guard(example *e) {
    const size_t element = qk_type_bytes(e->y.type);
    for (size_t at = 0; at < sizeof e->bytes; at++) {
        const size_t index = (at - GUARD) / element;
        if (at >= GUARD && index / STRIDE < M && index % STRIDE < N) continue;
        e->bytes[at] = 0;
        expect_verdict(e, "guard byte");
    }
}

static TEST(one_wrong_element_fails) { for_each_example(spoil_each_element); }
static TEST(one_touched_guard_fails) { for_each_example(touch_each_guard); }

static TEST(nan_fails_any_bound) {
    float value = NAN;
    const qk_image image = {(unsigned char *)&value, sizeof value, 0, QK_F32, 1, 1, 1};
    qk_verdict verdict = {0};
    qk_judge_element(&image, 0, 0, (qk_expected){0, INFINITY}, &verdict);
    assert_true(verdict.failed);
}

static TEST(a_sample_of_channels_has_both_edges_and_no_wide_gap) {
    enum { WIDE = 20000 };
    example e;
    make_answers(&e, WIDE, 1024, 1, QK_F16, QK_VALUES_RANDOM);
    const int64_t *channels = e.answers.channels, count = e.answers.channel_count;
    assert_in_range(count, 256, WIDE - 1);
    assert_true(channels[0] == 0 && channels[31] == 31);
    assert_true(channels[count - 32] == WIDE - 32 && channels[count - 1] == WIDE - 1);
    for (int64_t i = 1; i < count; i++) assert_in_range(channels[i] - channels[i - 1], 1, 16);
    free_example(&e);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(one_wrong_element_fails),
                                       cmocka_unit_test(one_touched_guard_fails), cmocka_unit_test(nan_fails_any_bound),
                                       cmocka_unit_test(a_sample_of_channels_has_both_edges_and_no_wide_gap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
