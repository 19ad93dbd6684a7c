/* A strided tensor of random floats on the device, whose every element the host can look up. A large one repeats a
 * short pattern, so it is quick to make. */
#ifndef QK_HARNESS_PATTERN_H
#define QK_HARNESS_PATTERN_H

#include "harness/guarded.h"

/* A prime, so that no two rows are alike. */
enum { QK_PATTERN_PERIOD = 262139 };

typedef struct qk_pattern_desc {
    qk_type type;
    int64_t planes, rows, columns;
    int64_t plane_stride, row_stride;
    int offset;       /* elements before the first, which spoil its alignment */
    double magnitude; /* the largest */
    bool integers;
    bool half_infinite; /* as a mask is */
    uint64_t seed;
} qk_pattern_desc;

typedef struct qk_pattern {
    qk_pattern_desc desc;
    double *values;
    size_t period;
    qk_guarded buffer;
} qk_pattern;

/* The buffer ends with the last element. Gaps hold NaN unless the pattern repeats. Free it after a failure too. */
qk_status qk_pattern_create(const qk_gpu *gpu, const qk_pattern_desc *desc, qk_pattern *pattern);
void qk_pattern_free(const qk_gpu *gpu, qk_pattern *pattern);

/* Device; NULL for a pattern that is empty, or was never created. */
void *qk_pattern_data(const qk_pattern *pattern);
double qk_pattern_at(const qk_pattern *pattern, int64_t plane, int64_t row, int64_t column);

#endif
