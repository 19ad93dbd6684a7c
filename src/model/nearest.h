/* The names that are closest to a mistyped one. */
#ifndef QK_MODEL_NEAREST_H
#define QK_MODEL_NEAREST_H

enum { QK_NEAREST_NAMES = 3 };

/* Start from all zeros but `wanted`. */
typedef struct qk_nearest {
    const char *wanted;
    const char *names[QK_NEAREST_NAMES]; /* best first; NULL while too few were offered */
    int distances[QK_NEAREST_NAMES];
} qk_nearest;

void qk_nearest_offer(qk_nearest *nearest, const char *name);

#endif
