#ifndef QK_BASE_CLOCK_H
#define QK_BASE_CLOCK_H

#include <time.h>

/* Seconds on a clock that never steps. */
static inline double qk_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
