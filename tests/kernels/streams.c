/* Launches that overlap: along one stream, in a graph, and across threads. */
#include "suite.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "harness/parallel.h"
#include "harness/random.h"
#include "harness/timing.h"

#include <inttypes.h>

/* The chain's layer turns a token by this many channels and adds the bias. So values stay finite over any length, no
 * two steps give the same, and each block reads what other blocks wrote. */
enum { TURN = 131 };

typedef struct chain {
    subject subject;
    int64_t m;
    int length;
    uint64_t flags;
    const qk_source *repack; /* device; packed just ahead of the first product, unless NULL */
    qk_mirror buffers[2];
} chain;

static void make_turning_layer(qk_layer *layer) {
    const qk_problem *problem = &layer->problem;
    const int64_t size = problem->k;
    memset(layer->codes, problem->zero, (size_t)(size * size));
    for (int64_t channel = 0; channel < size; channel++) layer->codes[channel * size + (channel + TURN) % size]++;
    for (size_t i = 0; i < (size_t)(size * qk_group_count(problem)); i++)
        qk_store_float(problem->scale_type, layer->scales, i, 1);
}

static qk_status launch_link(void *user, int index) {
    const chain *links = user;
    const qk_trial *trial = &links->subject.trial;
    if (index == 0 && links->repack) {
        QK_TRY(qk_gpu_fill(trial->gpu, trial->packed.data, QK_POISON, trial->packed.bytes));
        QK_TRY(qk_pack(trial->op, links->repack, trial->packed.data, trial->gpu->stream));
    }
    qk_args args = qk_trial_args(trial, links->m);
    if (index > 0) args.x = qk_mirror_data(&links->buffers[(index - 1) % 2]);
    args.y = qk_mirror_data(&links->buffers[index % 2]);
    args.flags = links->flags;
    return qk_trial_launch(trial, NULL, &args);
}

static const qk_image *run_chain(chain *links, bool in_graph) {
    for (int i = 0; i < 2; i++) OK(qk_mirror_reset(&suite.gpu, &links->buffers[i], links->m));
    CUgraphExec graph = NULL;
    if (in_graph) {
        OK(qk_capture(&suite.gpu, launch_link, links, links->length, &graph));
        OK(QK_CUDA(suite.gpu.driver, GraphLaunch, graph, suite.gpu.stream));
    } else {
        for (int i = 0; i < links->length; i++) OK(launch_link(links, i));
    }
    qk_mirror *last = &links->buffers[(links->length - 1) % 2];
    OK(qk_mirror_fetch(&suite.gpu, last));
    if (graph) OK(QK_CUDA(suite.gpu.driver, GraphExecDestroy, graph));
    return &last->image;
}

/* Follows each row's value in one channel through the chain. */
static void expect_chain_result(const chain *links, const qk_image *result) {
    const qk_answers *answers = &links->subject.trial.answers;
    const qk_problem *problem = &answers->layer->problem;
    qk_verdict verdict = {0};
    qk_judge_coverage(result, &verdict);
    for (int64_t row = 0; row < links->m; row++) {
        int64_t channel = row * 37 % problem->k;
        qk_expected expected = {answers->x[row % answers->tokens * problem->k + channel], 0};
        for (int step = 0; step < links->length; step++) {
            channel = (channel + problem->k - TURN) % problem->k;
            const double bias = qk_load_float(problem->bias_type, answers->bias, (size_t)channel);
            expected = qk_expect_exactly(problem->output, expected.value + bias);
        }
        qk_judge_element(result, row, channel, expected, &verdict);
    }
    expect_pass(&links->subject, &verdict, "# in a chain without overlap");
}

static qk_status pack_again(void *user, int index) {
    (void)index;
    const chain *links = user;
    return qk_pack(links->subject.op, links->repack, links->subject.trial.packed.data, suite.gpu.stream);
}

static void expect_chain(int64_t size, int64_t m, uint64_t op_flags) {
    chain links = {.m = m, .length = (int)sized(4, 1000), .flags = QK_ARGS_NO_OVERLAP};
    subject *s = &links.subject;
    qk_op_desc desc = layer_desc(USUAL, size, size);
    desc.flags = op_flags;
    subject_make(s, desc, QK_LAYOUT_PLAIN, QK_VALUES_EXACT);
    make_turning_layer(&s->layer);
    subject_load(s, (qk_trial_desc){.inputs = {.max_m = m, .bias = true}});
    for (int i = 0; i < 2; i++) OK(qk_mirror_create(&suite.gpu, &s->trial.y.image, 0, &links.buffers[i]));
    const qk_source host = qk_layer_source(&s->layer);
    qk_source device;
    OK(qk_gpu_clone_source(&suite.gpu, s->op, &host, &device));

    const qk_image first = copy_image(run_chain(&links, false));
    expect_chain_result(&links, &first);
    links.flags = 0;
    /* Packing with act-order copies from the host, which a graph cannot replay. */
    for (int way = 0; way < (op_flags & QK_OP_ACT_ORDER ? 3 : 4); way++) {
        const bool in_graph = way & 1;
        links.repack = way & 2 ? &device : NULL;
        if (memcmp(first.bytes, run_chain(&links, in_graph)->bytes, first.size) != 0)
            FAIL("overlap%s%s changed the bits at n=k=%" PRId64 " m=%" PRId64, in_graph ? " in a graph" : "",
                 links.repack ? " straight after qk_pack" : "", size, m);
    }
    if (op_flags & QK_OP_ACT_ORDER) {
        CUgraphExec graph = NULL;
        assert_int_equal(qk_capture(&suite.gpu, pack_again, &links, 1, &graph), QK_ERR_UNSUPPORTED);
    }
    free(first.bytes);
    qk_gpu_free_source(&suite.gpu, &device);
    for (int i = 0; i < 2; i++) qk_mirror_free(&suite.gpu, &links.buffers[i]);
    subject_close(s);
}

TEST(chain_of_dependent_products) {
    expect_chain(sized(264, 4096), 1, 0);
    expect_chain(sized(264, 1032), 20, 0);
    if (suite.large) expect_chain(2048, 300, 0);
}

/* Each link gathers into the workspace that the one before it may still be reading. */
TEST(chain_with_gathers) {
    expect_chain(sized(264, 4096), 1, QK_OP_ACT_ORDER);
    expect_chain(sized(264, 1032), sized(20, 150), QK_OP_ACT_ORDER);
}

enum { THREADS = 8 };

static qk_status multiply_at_random(qk_trial *trial, qk_random *random) {
    const double end = qk_seconds() + (suite.long_run ? 60 : 0);
    for (int round = 0; round < sized(4, 100) || qk_seconds() < end; round++) {
        const int64_t most_m = qk_random_between(random, 1, trial->desc.inputs.max_m);
        const qk_args args = qk_trial_args(trial, qk_random_between(random, 1, most_m));
        qk_verdict verdict = {0};
        QK_TRY(qk_trial_check(trial, NULL, &args, &verdict));
        if (verdict.failed) return QK_FAIL(QK_ERR_MALFORMED, "round %d, m=%" PRId64 ": %s", round, args.m, verdict.why);
    }
    return QK_OK;
}

/* Threads share the op, and each has its own stream, weights and workspace. They cannot use cmocka's assertions. */
static qk_status run_thread(void *user, int64_t index) {
    qk_op *op = user;
    qk_random random = {suite.seed * THREADS + (uint64_t)index};
    const qk_trial_desc desc = {.inputs = {.seed = qk_random_bits(&random), .max_m = sized(100, 600), .bias = true}};
    qk_gpu gpu;
    qk_layer layer = {0};
    qk_trial trial = {0};
    qk_status status = qk_gpu_open(0, &gpu);
    if (status == QK_OK)
        status = qk_layer_random(qk_op_problem(op), QK_LAYOUT_AWQ, QK_VALUES_EXACT, desc.inputs.seed, &layer);
    if (status == QK_OK) status = qk_trial_create(&gpu, op, &layer, &desc, &trial);
    if (status == QK_OK) status = multiply_at_random(&trial, &random);
    qk_trial_free(&trial);
    qk_layer_free(&layer);
    qk_gpu_close(&gpu);
    return status;
}

TEST(threads_on_streams) {
    const qk_op_desc desc = layer_desc(USUAL, sized(40, 520), sized(520, 4096));
    qk_op *op = NULL;
    OK(qk_op_create(suite.context, &desc, &op));
    OK(qk_parallel_for(THREADS, THREADS, run_thread, op));
    qk_op_destroy(op);
}
