/* The dense products of a decode step, at their real sizes on a GPU. */
#include "rig.h"

#include "base/integers.h"
#include "base/numbers.h"

static int64_t size_for(int64_t gpu, int64_t simulator) { return rig.gpu.simulated ? simulator : gpu; }
static int64_t kernels_used(void) { return counter(QK_COUNTER_COMPILES) + counter(QK_COUNTER_CACHE_HITS); }

/* Checks `*length` from 1 to what it is now, in strides that grow. A GPU also launches every length between. */
static void check_growing(int64_t *length) {
    const int64_t most = *length;
    for (int64_t next = 1, at = 1; at <= most; at++) {
        *length = at;
        if (at == next) {
            check(NULL);
            next = qk_min(at + 1 + at / size_for(8, 1), most);
        } else if (!rig.gpu.simulated) {
            OK(qk_gemv_run(rig.trial.gemv, &rig.trial.args, rig.gpu.stream));
        }
    }
}

/* The inputs are so large that many scores reach the clamp. */
static TEST(attention_scores_of_a_growing_sequence) {
    use_own_context(QK_MISS_COMPILE, true);
    qk_gemv_case of = {.name = "scores", .batch = size_for(32, 4), .n = size_for(32768, 300), .k = 128};
    of.output = QK_F32;
    of.scalar = 1 / sqrt(128);
    of.lower_clamp = -65504;
    of.mask = of.shared_terms = true;
    of.magnitude = 512;
    qk_gemv_trial *trial = start(&of);
    check_growing(&trial->args.n);
    int clamped = 0;
    for (size_t n = 0; n < (size_t)of.n; n++)
        clamped += qk_load_float(QK_F32, qk_image_row(&trial->y.image, 0), n) == -65504;
    assert_in_range(clamped, 1, of.n / 2);
    assert_int_equal(kernels_used(), 1);
}

static TEST(attention_values_of_a_growing_sequence) {
    use_own_context(QK_MISS_COMPILE, true);
    qk_gemv_case of = {.name = "values", .layout = QK_GEMV_KN, .n = 128, .output = QK_F32};
    of.batch = size_for(32, 2);
    of.k = size_for(8191, 1023);
    of.interleaved = of.exact = true;
    check_growing(&start(&of)->args.k);
    assert_int_equal(kernels_used(), 1);
}

static TEST(one_of_eight_experts) {
    for (int layout = QK_GEMV_NK; layout <= QK_GEMV_KN; layout++) {
        qk_gemv_case of = {.name = "expert", .layout = (qk_gemv_layout)layout, .batch = 1, .matrices = 8};
        of.n = size_for(16384, 64);
        of.k = size_for(4096, 512);
        qk_gemv_trial *trial = start(&of);
        for (trial->of.indices[0] = -1; trial->of.indices[0] <= 8; trial->of.indices[0]++) check(NULL);
    }
}

static TEST(output_head_with_any_vocabulary) {
    static const int vocabularies[] = {151936, 128256, 50257, 32000, 32001, 1};
    use_own_context(QK_MISS_COMPILE, true);
    for (int layout = QK_GEMV_NK; layout <= QK_GEMV_KN; layout++) {
        qk_gemv_case of = {.name = "head", .layout = (qk_gemv_layout)layout, .batch = 1, .k = 4096, .output = QK_F32};
        of.n = size_for(vocabularies[0], 80);
        qk_gemv_trial *trial = start(&of);
        for (size_t i = 0; i < QK_COUNT_OF(vocabularies); i++) {
            trial->args.n = size_for(vocabularies[i], vocabularies[i] % 79 + 1);
            check(NULL);
        }
    }
    assert_int_equal(kernels_used(), 2);
}

/* Offsets pass 2^32 bytes within one matrix, and 2^31 elements. */
static TEST(a_matrix_above_4_gib) {
    if (rig.gpu.simulated) skip();
    for (int layout = QK_GEMV_NK; layout <= QK_GEMV_KN; layout++) {
        start(&(qk_gemv_case){
            .name = "huge", .layout = (qk_gemv_layout)layout, .batch = 1, .n = 270000, .k = 8192, .exact = true});
        check(NULL);
    }
}

int run_decode_step_tests(void) {
    const struct CMUnitTest tests[] = {RIG_TEST(attention_scores_of_a_growing_sequence),
                                       RIG_TEST(attention_values_of_a_growing_sequence), RIG_TEST(one_of_eight_experts),
                                       RIG_TEST(output_head_with_any_vocabulary), RIG_TEST(a_matrix_above_4_gib)};
    return cmocka_run_group_tests_name("decode step", tests, NULL, NULL);
}
