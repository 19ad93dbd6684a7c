/* time_plans <LAYERS >SWEEP times the likely plans of each line that scripts/planner/draw_layers.py prints. It checks
 * no result and replays each plan only briefly, which makes it about twenty times as quick as `qkiln tune`. */
#include "arena.h"
#include "base/integers.h"
#include "harness/timing.h"
#include "plan/correction.h"
#include "plan/estimate.h"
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

static lane lanes[QK_MAX_CANDIDATES];
static CUevent starts[QK_MAX_CANDIDATES], ends[QK_MAX_CANDIDATES];

/* Fills the lanes with the plans that can be chosen, and a tenth of those a little beyond, which keep the prices
 * honest. Returns how many. */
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
    for (int i = 0; i < candidates; i++)
        if (estimates[i] <= *lowest * (qk_random_between(&room->random, 0, 9) ? qk_correction_reach : 2))
            lanes[count++] = (lane){.room = room, .layer = layer, .plan = plans[i]};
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

/* A graph is too short for a whole turn of the copies, so L2 is cleared before it. */
static qk_status run_round(const arena *room, int count, int round) {
    const qk_gpu *gpu = room->gpu;
    QK_TRY(arena_clear_cache(room)); /* lets the host get ahead */
    for (int i = 0; i < count; i++) {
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

static qk_status time_layer(arena *room, qk_op *op, int64_t m, const char *line) {
    posed_layer layer;
    QK_TRY(arena_pose(room, op, m, &layer));
    double lowest = 0;
    const int count = enter_plans(room, &layer, &lowest);
    const int launches = lowest < 6 ? 40 : lowest < 30 ? 24 : lowest < 100 ? 12 : lowest < 300 ? 6 : 3;
    qk_status status = QK_OK;
    for (int i = 0; i < count && status == QK_OK; i++) status = open_lane(room->gpu, launches, &lanes[i]);
    for (int round = 0; round < ROUNDS && status == QK_OK; round++) status = run_round(room, count, round);
    for (const lane *each = lanes; each < lanes + count; each++) {
        char text[QK_PLAN_TEXT_BYTES];
        qk_plan_to_text(&each->plan, text);
        if (status == QK_OK) printf("%s,%s,%.4g\n", line, text, 1e3 * median(each->milliseconds) / launches);
        if (each->graph) room->gpu->driver->GraphExecDestroy(each->graph);
    }
    fflush(stdout); /* so that a sweep which is ended stops at a whole race */
    return status;
}

static qk_status time_line(arena *room, char line[LINE_BYTES]) {
    char fields[LINE_BYTES], *rest = memcpy(fields, line, sizeof fields);
    const entry read = read_entry(&rest);
    const qk_problem *problem = &read.problem;
    /* Plans are chosen at the top of a bucket, so that is the M to time and to record. */
    const int64_t m = qk_bucket_top(problem, qk_bucket_of(problem, read.m));
    snprintf(fields, sizeof fields, "%.*s,%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64 ",%g", (int)strcspn(line, ","),
             line, problem->experts, problem->n, problem->k, m, read.weight);
    qk_op *op = NULL;
    QK_TRY(qk_op_create(room->context, problem, &op));
    const qk_status status = time_layer(room, op, m, fields);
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
    (void)argv;
    require_no_arguments(argc, "time_plans <LAYERS >SWEEP");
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
