/* Times launches as CUDA graphs, so that the host's share does not count. */
#ifndef QK_HARNESS_TIMING_H
#define QK_HARNESS_TIMING_H

#include "harness/gpu.h"

/* Puts launch number `index` of a series on the GPU's stream. */
typedef qk_status (*qk_launch_fn)(void *user, int index);

/* Captures launches 0 to count - 1. Release the graph with GraphExecDestroy. */
qk_status qk_capture(const qk_gpu *gpu, qk_launch_fn launch, void *user, int count, CUgraphExec *graph);

typedef struct qk_contender {
    qk_launch_fn launch;
    void *user;
    int launches;        /* back to back in its graph */
    double microseconds; /* the result, for one launch */
} qk_contender;

/* Replays the contenders' graphs in turn, because a card's clock drifts under load, and takes each one's median of five
 * replays. Launch 0 is also made once outside the capture, where it may load what it needs. */
qk_status qk_time_interleaved(const qk_gpu *gpu, qk_contender *contenders, int count);
/* The same with 41 replays. At the power limit the clock swings by a tenth, about as slowly as five go by. */
qk_status qk_time_sustained(const qk_gpu *gpu, qk_contender *contenders, int count);

#endif
