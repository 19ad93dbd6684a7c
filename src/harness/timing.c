#include "harness/timing.h"

#include <stdlib.h>

enum { USUAL_REPLAYS = 5, MOST_REPLAYS = 41 };

typedef struct lane {
    CUgraphExec graph;
    CUevent ends[1 + MOST_REPLAYS]; /* the first replay only warms up */
} lane;

qk_status qk_capture(const qk_gpu *gpu, qk_launch_fn launch, void *user, int count, CUgraphExec *graph) {
    const qk_driver *driver = gpu->driver;
    *graph = NULL;
    QK_TRY(QK_CUDA(driver, StreamBeginCapture, gpu->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    qk_status status = QK_OK;
    for (int i = 0; i < count && status == QK_OK; i++) status = launch(user, i);
    CUgraph captured = NULL;
    const CUresult ended = driver->StreamEndCapture(gpu->stream, &captured);
    if (status == QK_OK) status = qk_driver_check(driver, "cuStreamEndCapture", ended);
    if (status == QK_OK) status = QK_CUDA(driver, GraphInstantiateWithFlags, graph, captured, 0);
    if (captured) driver->GraphDestroy(captured);
    return status;
}

static qk_status open_lane(const qk_gpu *gpu, const qk_contender *contender, int replays, lane *opened) {
    for (int replay = 0; replay <= replays; replay++)
        QK_TRY(QK_CUDA(gpu->driver, EventCreate, &opened->ends[replay], CU_EVENT_DEFAULT));
    QK_TRY(contender->launch(contender->user, 0));
    return qk_capture(gpu, contender->launch, contender->user, contender->launches, &opened->graph);
}

static void close_lane(const qk_gpu *gpu, const lane *closed) {
    if (closed->graph) gpu->driver->GraphExecDestroy(closed->graph);
    for (int replay = 0; replay <= MOST_REPLAYS; replay++)
        if (closed->ends[replay]) gpu->driver->EventDestroy(closed->ends[replay]);
}

/* The host runs ahead and waits only at the end, so the card never idles between two events. */
static qk_status replay_all(const qk_gpu *gpu, const lane *lanes, int count, int replays) {
    for (int replay = 0; replay <= replays; replay++) {
        for (int i = 0; i < count; i++) {
            QK_TRY(QK_CUDA(gpu->driver, GraphLaunch, lanes[i].graph, gpu->stream));
            QK_TRY(QK_CUDA(gpu->driver, EventRecord, lanes[i].ends[replay], gpu->stream));
        }
    }
    return qk_gpu_wait(gpu);
}

static int by_value(const void *a, const void *b) {
    const float left = *(const float *)a, right = *(const float *)b;
    return (left > right) - (left < right);
}

/* A replay starts where the one before it ended. */
static qk_status read_median(const qk_gpu *gpu, const lane *lanes, int count, int replays, int index,
                             qk_contender *contender) {
    float milliseconds[MOST_REPLAYS];
    for (int replay = 1; replay <= replays; replay++) {
        CUevent start = index ? lanes[index - 1].ends[replay] : lanes[count - 1].ends[replay - 1];
        QK_TRY(QK_CUDA(gpu->driver, EventElapsedTime, &milliseconds[replay - 1], start, lanes[index].ends[replay]));
    }
    qsort(milliseconds, (size_t)replays, sizeof *milliseconds, by_value);
    contender->microseconds = 1e3 * milliseconds[replays / 2] / contender->launches;
    return QK_OK;
}

static qk_status time_replays(const qk_gpu *gpu, qk_contender *contenders, int count, int replays) {
    if (count == 0) return QK_OK;
    lane *lanes = calloc((size_t)count, sizeof *lanes);
    if (!lanes) return QK_FAIL_MEMORY();
    qk_status status = QK_OK;
    for (int i = 0; i < count && status == QK_OK; i++) status = open_lane(gpu, &contenders[i], replays, &lanes[i]);
    if (status == QK_OK) status = replay_all(gpu, lanes, count, replays);
    for (int i = 0; i < count && status == QK_OK; i++)
        status = read_median(gpu, lanes, count, replays, i, &contenders[i]);
    for (int i = 0; i < count; i++) close_lane(gpu, &lanes[i]);
    free(lanes);
    return status;
}

qk_status qk_time_interleaved(const qk_gpu *gpu, qk_contender *contenders, int count) {
    return time_replays(gpu, contenders, count, USUAL_REPLAYS);
}

qk_status qk_time_sustained(const qk_gpu *gpu, qk_contender *contenders, int count) {
    return time_replays(gpu, contenders, count, gpu->simulated ? USUAL_REPLAYS : MOST_REPLAYS);
}
