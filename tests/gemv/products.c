/* The kernels' results. */
#include "rig.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/random.h"
#include "harness/timing.h"

static const qk_gemv_layout layouts[] = {QK_GEMV_NK, QK_GEMV_KN};

static int gap_to_align(const qk_gemv_case *of) { return (int)(-(of->layout == QK_GEMV_KN ? of->n : of->k) & 7); }

/* Two blocks along N, the second of them ragged; and along K, a whole step and a ragged one. */
static void check_plan(qk_gemv_layout layout, qk_gemv_plan plan, bool aligned) {
    qk_gemv_case of = {.name = "plan", .layout = layout, .batch = 2, .exact = true, .output = QK_F32, .bias = true};
    of.n = (QK_GEMV_THREADS * QK_GEMV_TILE >> plan.k_lanes_log2) + 3;
    of.k = (QK_GEMV_TILE << plan.k_lanes_log2 << plan.split_log2) + 29;
    of.row_gap = aligned ? gap_to_align(&of) : 0;
    of.x_gap = 3;
    start(&of);
    check(&plan);
}

static TEST(exact_with_every_plan) {
    OK(qk_gemv_prepare(start(&(qk_gemv_case){.n = 1, .k = 1, .batch = 1})->gemv));
    const int max_split = rig.trial.gemv->max_split;
    assert_int_equal(max_split, rig.context->target.capability >= 90 ? QK_GEMV_MAX_SPLIT : 1);
    for (int split = 0; 1 << split <= max_split; split++) {
        for (int lanes = QK_GEMV_LEAST_K_LANES_LOG2; lanes <= QK_GEMV_MOST_K_LANES_LOG2; lanes++) {
            for (size_t i = 0; i < QK_COUNT_OF(layouts); i++) {
                check_plan(layouts[i], (qk_gemv_plan){lanes, split}, true);
                if (split == 0 || !rig.gpu.simulated) check_plan(layouts[i], (qk_gemv_plan){lanes, split}, false);
            }
        }
    }
}

/* The matrix ends with its last element, so the simulator sees a wide load that passes it. */
static TEST(every_small_edge) {
    static const int sizes[] = {0, 1, 7, 8, 9, 16, 17};
    for (size_t i = 0; i < QK_COUNT_OF(layouts); i++) {
        for (size_t n = 1; n < QK_COUNT_OF(sizes); n++) {
            for (size_t k = 0; k < QK_COUNT_OF(sizes); k++) {
                qk_gemv_case of = {
                    .name = "edge", .layout = layouts[i], .n = sizes[n], .k = sizes[k], .batch = 1, .exact = true};
                of.row_gap = gap_to_align(&of);
                start(&of);
                check(NULL);
            }
        }
    }
}

static bool one_in(qk_random *random, int count) { return qk_random_between(random, 1, count) == 1; }
static qk_type any_float(qk_random *random) { return (qk_type)qk_random_between(random, QK_TYPE_DEFAULT, QK_F32); }
static int any_gap(qk_random *random) { return one_in(random, 4) ? (int)qk_random_between(random, 1, 9) : 0; }

static qk_gemv_case random_case(qk_random *random, int64_t most_elements) {
    qk_gemv_case of = {.name = "random"};
    of.type = one_in(random, 2) ? QK_F16 : QK_BF16;
    of.layout = layouts[one_in(random, 2)];
    of.output = any_float(random), of.bias_type = any_float(random), of.mask_type = any_float(random);
    of.batch = qk_random_between(random, 1, 4);
    of.k = qk_random_between(random, 1, INT64_C(1) << qk_random_between(random, 3, 13));
    of.n = qk_random_between(random, 1, qk_min(most_elements / of.k, most_elements / 64));
    of.matrices = one_in(random, 2) ? qk_random_between(random, 1, 3) : 0;
    for (int i = 0; i < of.batch; i++) of.indices[i] = (int32_t)qk_random_between(random, -1, of.matrices);
    of.row_gap = gap_to_align(&of) + any_gap(random);
    of.x_gap = (int)(-of.k & 7) + any_gap(random);
    of.y_gap = any_gap(random), of.matrix_offset = any_gap(random), of.x_offset = any_gap(random);
    of.shared_matrix = one_in(random, 5), of.shared_x = one_in(random, 3), of.shared_terms = one_in(random, 3);
    of.interleaved = one_in(random, 3), of.exact = one_in(random, 2), of.in_place = one_in(random, 2);
    of.bias = one_in(random, 2), of.residual = one_in(random, 2), of.mask = one_in(random, 2);
    if (one_in(random, 2)) of.scalar = of.exact ? -0.25 : 0.3;
    if (one_in(random, 2)) of.lower_clamp = -1.5;
    return of;
}

static TEST(random_cases) {
    qk_random random = {7};
    for (int i = 0; i < 150; i++) {
        const qk_gemv_case of = random_case(&random, rig.gpu.simulated ? 1 << 14 : 1 << 17);
        start(&of);
        check(NULL);
    }
}

static qk_status launch_trial(void *user, int index) {
    (void)index;
    qk_gemv_trial *trial = user;
    return qk_gemv_run(trial->gemv, &trial->args, rig.gpu.stream);
}

static TEST(one_graph_serves_any_indices) {
    static const int32_t picks[][4] = {{0, 1, 2, 0}, {2, 2, 2, 2}, {-1, 3, INT32_MAX, INT32_MIN}, {1, -1, 0, 1 << 30}};
    for (size_t i = 0; i < QK_COUNT_OF(layouts); i++) {
        qk_gemv_case of = {.name = "graph", .layout = layouts[i], .n = 24, .k = 2048, .batch = 4, .matrices = 3};
        of.shared_x = of.bias = of.residual = of.in_place = of.exact = true;
        qk_gemv_trial *trial = start(&of);
        CUgraphExec graph = NULL;
        OK(qk_gemv_prepare(trial->gemv));
        OK(qk_capture(&rig.gpu, launch_trial, trial, 1, &graph));
        for (size_t pick = 0; pick < QK_COUNT_OF(picks); pick++) {
            memcpy(trial->of.indices, picks[pick], sizeof picks[pick]);
            OK(qk_gemv_trial_reset(trial));
            OK(QK_CUDA(rig.gpu.driver, GraphLaunch, graph, rig.gpu.stream));
            judge();
        }
        rig.gpu.driver->GraphExecDestroy(graph);
    }
}

/* The last run moves the same numbers off their alignment, and so takes the other kernel. */
static TEST(same_bits_on_every_run) {
    enum { N = 40, RUNS = 4 };
    for (size_t i = 0; i < QK_COUNT_OF(layouts); i++) {
        qk_gemv_case of = {.name = "bits", .layout = layouts[i], .n = N, .k = 6000, .batch = 1, .output = QK_F32};
        unsigned char first[N * sizeof(float)];
        for (int run = 0; run < RUNS; run++) {
            of.matrix_offset = of.x_offset = run == RUNS - 1;
            const qk_image *y = &start(&of)->y.image;
            check(NULL);
            if (run == 0) memcpy(first, qk_image_row(y, 0), sizeof first);
            assert_memory_equal(first, qk_image_row(y, 0), sizeof first);
        }
    }
}

/* Whether the first outputs keep their bits as the batch shrinks to one, and an [N,K] matrix to few rows. */
static bool keeps_its_bits(qk_gemv_layout layout, bool invariant) {
    enum { FEW = 16 };
    const qk_gemv_case of = {.name = "invariance",
                             .layout = layout,
                             .n = layout == QK_GEMV_NK ? 128 : FEW,
                             .k = 4096,
                             .batch = layout == QK_GEMV_NK ? 16 : 100,
                             .output = QK_F32,
                             .invariant = invariant};
    qk_gemv_trial *trial = start(&of);
    unsigned char first[FEW * sizeof(float)];
    check(NULL);
    memcpy(first, qk_image_row(&trial->y.image, 0), sizeof first);
    trial->args.batch = 1;
    trial->args.n = FEW;
    check(NULL);
    return memcmp(first, qk_image_row(&trial->y.image, 0), sizeof first) == 0;
}

static TEST(batch_invariance) {
    for (size_t i = 0; i < QK_COUNT_OF(layouts); i++) assert_true(keeps_its_bits(layouts[i], true));
    assert_false(keeps_its_bits(QK_GEMV_NK, false) && keeps_its_bits(QK_GEMV_KN, false));
}

static void poke(const qk_pattern *pattern, size_t index, double value) {
    uint16_t bits = 0;
    qk_store_float(QK_F16, &bits, 0, value);
    OK(qk_gpu_upload(&rig.gpu, (uint16_t *)qk_pattern_data(pattern) + index, &bits, sizeof bits));
}

static TEST(nan_passes_the_limits_and_stays_in_its_output) {
    enum { N = 16, K = 64, BAD_ROW = 3, BAD_MASK = 9, OVERFLOWED = 12 };
    for (size_t i = 0; i < QK_COUNT_OF(layouts); i++) {
        qk_gemv_trial *trial = start(&(qk_gemv_case){
            .layout = layouts[i], .n = N, .k = K, .batch = 1, .mask = true, .bias = true, .lower_clamp = -65504});
        poke(&trial->matrix, layouts[i] == QK_GEMV_KN ? BAD_ROW : BAD_ROW * K, NAN);
        poke(&trial->mask, BAD_MASK, NAN);
        poke(&trial->bias, OVERFLOWED, -INFINITY);
        OK(qk_gemv_trial_reset(trial));
        OK(launch_trial(trial, 0));
        OK(qk_mirror_fetch(&rig.gpu, &trial->y));
        const unsigned char *y = qk_image_row(&trial->y.image, 0);
        for (size_t n = 0; n < N; n++)
            assert_int_equal(isnan(qk_load_float(QK_F16, y, n)) != 0, n == BAD_ROW || n == BAD_MASK);
        assert_true(qk_load_float(QK_F16, y, OVERFLOWED) == -65504);
    }
}

/* With k = 0, a launch copies its residual. */
static void copy_by_kernel(qk_gemv *gemv, void *to, const void *from, size_t bytes) {
    qk_gemv_args args = qk_gemv_args_for((int64_t)bytes / 2, 0, NULL, NULL, to);
    args.residual = from;
    OK(qk_gemv_run(gemv, &args, rig.gpu.stream));
}

/* Earlier kernels of the chain write every input. Small indices are fp16 subnormals, which a copy keeps. */
static TEST(inputs_are_read_after_the_wait_with_its_own_plan) {
    for (size_t i = 0; i < QK_COUNT_OF(layouts); i++) {
        qk_gemv_case of = {.name = "chain", .layout = layouts[i], .n = 16, .k = 512, .batch = 2, .matrices = 2};
        of.bias = of.residual = of.mask = of.exact = true;
        of.indices[0] = 1;
        qk_gemv_trial *trial = start(&of);
        const qk_guarded inputs[] = {trial->matrix.buffer,   trial->x.buffer,
                                     trial->bias.buffer,     trial->mask.buffer,
                                     trial->residual.buffer, {trial->indices, 2 * sizeof(int32_t), 0}};
        void *saved[QK_COUNT_OF(inputs)];
        OK(qk_gemv_prepare(trial->gemv));
        OK(qk_gemv_trial_reset(trial));
        for (size_t input = 0; input < QK_COUNT_OF(inputs); input++) {
            OK(qk_gpu_allocate(&rig.gpu, inputs[input].bytes, &saved[input]));
            OK(qk_gpu_copy(&rig.gpu, saved[input], inputs[input].data, inputs[input].bytes));
            OK(qk_gpu_fill(&rig.gpu, inputs[input].data, QK_POISON, inputs[input].bytes));
        }
        for (size_t input = QK_COUNT_OF(inputs); input-- > 0;)
            copy_by_kernel(trial->gemv, inputs[input].data, saved[input], inputs[input].bytes);
        OK(launch_trial(trial, 0));
        judge();
        for (size_t input = 0; input < QK_COUNT_OF(inputs); input++) qk_gpu_free(&rig.gpu, saved[input]);
    }
}

/* A prefetch changes no result, so only the kernel's arguments can show one of the wrong matrix. */
static TEST(only_a_known_matrix_is_prefetched) {
    for (int matrices = 0; matrices <= 2; matrices += 2) {
        const qk_gemv_trial *trial = start(&(qk_gemv_case){.n = 8, .k = 64, .batch = 1, .matrices = matrices});
        qk_gemv_args args;
        OK(qk_gemv_read_args(&trial->gemv->desc, &trial->args, &args));
        const qk_gemv_plan plan = {QK_GEMV_LEAST_K_LANES_LOG2, 0};
        assert_int_equal(qk_gemv_kernel_arguments(trial->gemv, &args, plan).pace.early_blocks > 0,
                         matrices == 0 && rig.context->target.has_overlap);
    }
}

static TEST(the_check_sees_one_missing_product) {
    qk_gemv_trial *trial = start(&(qk_gemv_case){.n = 8, .k = 4096, .batch = 1, .output = QK_F32});
    qk_verdict verdict = {0};
    poke(&trial->x, 100, 0);
    OK(qk_gemv_trial_check(trial, NULL, INT32_MAX, &verdict));
    assert_true(verdict.failed);
}

int run_product_tests(void) {
    const struct CMUnitTest tests[] = {RIG_TEST(exact_with_every_plan),
                                       RIG_TEST(every_small_edge),
                                       RIG_TEST(random_cases),
                                       RIG_TEST(one_graph_serves_any_indices),
                                       RIG_TEST(same_bits_on_every_run),
                                       RIG_TEST(batch_invariance),
                                       RIG_TEST(nan_passes_the_limits_and_stays_in_its_output),
                                       RIG_TEST(inputs_are_read_after_the_wait_with_its_own_plan),
                                       RIG_TEST(only_a_known_matrix_is_prefetched),
                                       RIG_TEST(the_check_sees_one_missing_product)};
    return cmocka_run_group_tests_name("products", tests, NULL, NULL);
}
