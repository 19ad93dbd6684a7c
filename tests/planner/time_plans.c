/* time_plans <LAYERS >SWEEP times the likely plans of each line that scripts/planner/draw_layers.py prints. It checks
 * no result and replays each plan only briefly, which makes it about twenty times as quick as `qkiln tune`.
 * With --every-bucket it races the first M of each bucket up to the line's, and prints the untuned plan first. */
#include "arena.h"
#include "base/integers.h"
#include "harness/timing.h"
#include "plan/correction.h"
#include "plan/estimate.h"
#include "plan/geometry.h"
#include "sweep.h"

#include <inttypes.h>
#include <math.h>

enum { ROUNDS = 3 };

typedef struct lane {
    const arena *room;
    const posed_layer *layer;
    CUgraphExec graph;
    qk_plan plan;
    float milliseconds[ROUNDS];
} lane;

static bool every_bucket;
static lane lanes[QK_MAX_CANDIDATES];
static CUevent starts[QK_MAX_CANDIDATES], ends[QK_MAX_CANDIDATES];

/* A sweep takes a tenth of the plans that are a little beyond the network's reach, which keep the prices honest. */
static double reach(arena *room) {
    return !every_bucket && qk_random_between(&room->random, 0, 9) ? qk_correction_reach : 2;
}

/* Returns how many lanes it filled. */
static int enter_plans(arena *room, const posed_layer *layer, double *lowest) {
    const qk_op *op = layer->op;
    qk_plan plans[QK_MAX_CANDIDATES];
    double estimates[QK_MAX_CANDIDATES];
    const int candidates = qk_op_candidates(op, layer->args.m, plans);
    *lowest = INFINITY;
    for (int i = 0; i < candidates; i++) {
        estimates[i] = qk_estimate(qk_op_problem(op), qk_op_target(op), room->gpu->sm_count, &plans[i], layer->args.m);
        *lowest = fmin(*lowest, estimates[i]);
    }
    int count = 0;
    if (every_bucket) lanes[count++] = (lane){room, layer, .plan = qk_op_untuned_plan(op, layer->args.m)};
    for (int i = 0; i < candidates; i++)
        if (estimates[i] <= *lowest * reach(room) && !(every_bucket && qk_plan_equal(&plans[i], &lanes[0].plan)))
            lanes[count++] = (lane){room, layer, .plan = plans[i]};
    return count;
}

static qk_status launch(void *user, int index) {
    const lane *of = user;
    return arena_launch(of->room, of->layer, &of->plan, index);
}

/* Its first replay warms it up while the host captures the next. */
static qk_status open_lane(const qk_gpu *gpu, int launches, lane *opened) {
    QK_TRY(launch(opened, 0));
    QK_TRY(qk_capture(gpu, launch, opened, launches, &opened->graph));
    return QK_CUDA(gpu->driver, GraphLaunch, opened->graph, gpu->stream);
}

/* A graph is too short for a whole turn of the copies, so L2 is cleared before it. Each round starts at another lane,
 * as the first runs on a rested card. */
static qk_status run_round(const arena *room, int count, int round) {
    const qk_gpu *gpu = room->gpu;
    QK_TRY(arena_clear_cache(room)); /* lets the host get ahead */
    for (int turn = 0; turn < count; turn++) {
        const int i = (turn + round * count / ROUNDS) % count;
        QK_TRY(arena_clear_cache(room));
        QK_TRY(QK_CUDA(gpu->driver, EventRecord, starts[i], gpu->stream));
        QK_TRY(QK_CUDA(gpu->driver, GraphLaunch, lanes[i].graph, gpu->stream));
        QK_TRY(QK_CUDA(gpu->driver, EventRecord, ends[i], gpu->stream));
    }
    QK_TRY(qk_gpu_wait(gpu));
    for (int i = 0; i < count; i++)
        QK_TRY(QK_CUDA(gpu->driver, EventElapsedTime, &lanes[i].milliseconds[round], starts[i], ends[i]));
    return QK_OK;
}

static float median(const float of[ROUNDS]) { return fmaxf(fminf(of[0], of[1]), fminf(fmaxf(of[0], of[1]), of[2])); }

static qk_status time_race(arena *room, const posed_layer *layer, const char *format, double weight) {
    const qk_problem *problem = qk_op_problem(layer->op);
    double lowest = 0;
    const int count = enter_plans(room, layer, &lowest);
    const int launches = lowest < 6 ? 40 : lowest < 30 ? 24 : lowest < 100 ? 12 : lowest < 300 ? 6 : 3;
    qk_status status = QK_OK;
    for (int i = 0; i < count && status == QK_OK; i++) status = open_lane(room->gpu, launches, &lanes[i]);
    for (int round = 0; round < ROUNDS && status == QK_OK; round++) status = run_round(room, count, round);
    for (const lane *each = lanes; each < lanes + count; each++) {
        char text[QK_PLAN_TEXT_BYTES];
        qk_plan_to_text(&each->plan, text);
        if (status == QK_OK)
            printf("%s,%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 ",%g,%s,%.4g\n", format, problem->experts,
                   problem->n, problem->k, layer->args.m, weight, text, 1e3 * median(each->milliseconds) / launches);
        if (each->graph) room->gpu->driver->GraphExecDestroy(each->graph);
    }
    fflush(stdout); /* so that a sweep which is ended stops at a whole race */
    return status;
}

static qk_status time_layer(arena *room, qk_op *op, const entry *of, const char *format) {
    const qk_problem *problem = &of->problem;
    const int last = qk_bucket_of(problem, of->m);
    posed_layer layer;
    QK_TRY(arena_pose(room, op, qk_bucket_top(problem, last), &layer)); /* where plans are chosen */
    if (!every_bucket) return time_race(room, &layer, format, of->weight);
    if (problem->experts) return QK_FAIL(QK_ERR_UNSUPPORTED, "--every-bucket is for layers without experts");
    for (int bucket = 0; bucket <= last; bucket++) {
        layer.args.m = qk_bucket_first(problem, bucket);
        QK_TRY(time_race(room, &layer, format, of->weight));
    }
    return QK_OK;
}

static qk_status time_line(arena *room, char line[LINE_BYTES]) {
    char fields[LINE_BYTES], *rest = memcpy(fields, line, sizeof fields);
    const entry read = read_entry(&rest);
    snprintf(fields, sizeof fields, "%.*s", (int)strcspn(line, ","), line);
    qk_op *op = NULL;
    QK_TRY(qk_op_create(room->context, &read.problem, &op));
    const qk_status status = time_layer(room, op, &read, fields);
    qk_op_destroy(op);
    if (status != QK_OK) fprintf(stderr, "no times for %s: %s\n", line, qk_last_error());
    return status == QK_ERR_SIZE ? QK_OK : status;
}

static qk_status time_lines(const qk_gpu *gpu, qk_context *context) {
    if (gpu->sm_count != SM_COUNT || strcmp(qk_context_target(context), swept_target().name) != 0)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "a sweep stands for sm_90a with %d SMs, which %s is not", SM_COUNT,
                       gpu->name);
    arena room;
    QK_TRY(arena_create(gpu, context, &room));
    for (int i = 0; i < QK_MAX_CANDIDATES; i++) {
        QK_TRY(QK_CUDA(gpu->driver, EventCreate, &starts[i], CU_EVENT_DEFAULT));
        QK_TRY(QK_CUDA(gpu->driver, EventCreate, &ends[i], CU_EVENT_DEFAULT));
    }
    for (char line[LINE_BYTES]; read_line(stdin, line);) QK_TRY(time_line(&room, line));
    return QK_OK;
}

int main(int argc, char **argv) {
    every_bucket = argc > 1 && strcmp(argv[1], "--every-bucket") == 0;
    require_no_arguments(argc - every_bucket, "time_plans [--every-bucket] <LAYERS >SWEEP");
    static char whole_race[QK_MAX_CANDIDATES * LINE_BYTES];
    setvbuf(stdout, whole_race, _IOFBF, sizeof whole_race);
    qk_gpu gpu;
    qk_context *context = NULL;
    qk_status status = qk_gpu_open(0, &gpu);
    if (status == QK_OK) status = qk_context_create(NULL, &context);
    if (status == QK_OK) status = time_lines(&gpu, context);
    if (status != QK_OK) fprintf(stderr, "time_plans: %s\n", qk_last_error());
    qk_context_destroy(context);
    qk_gpu_close(&gpu);
    return status != QK_OK;
}
