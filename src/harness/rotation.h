/* Copies of a matrix for launches to take in turn, so that none finds its weights in L2. */
#ifndef QK_HARNESS_ROTATION_H
#define QK_HARNESS_ROTATION_H

#include "harness/gpu.h"

typedef struct qk_rotation {
    unsigned char *data; /* device */
    size_t pitch;
    int copies;
    bool fits_in_cache; /* a layer so small that the most copies we make do not add up to the usual size */
} qk_rotation;

/* How many a rotation has. */
int qk_rotation_copies(const qk_gpu *gpu, size_t bytes_read);
/* Each copy has room for `bytes`, of which every launch reads at least `bytes_read`. Fill the first, then spread it.
 * A simulator gets two copies. Free it after a failure too. */
qk_status qk_rotation_create(const qk_gpu *gpu, size_t bytes, size_t bytes_read, qk_rotation *rotation);
qk_status qk_rotation_spread(const qk_gpu *gpu, const qk_rotation *rotation);
void qk_rotation_free(const qk_gpu *gpu, qk_rotation *rotation);

static inline void *qk_rotation_at(const qk_rotation *rotation, int launch) {
    return rotation->data + (size_t)(launch % rotation->copies) * rotation->pitch;
}

/* Whole turns, and enough launches at this M that a graph's own start hardly counts. */
int qk_rotation_launches(const qk_gpu *gpu, const qk_rotation *rotation, int64_t m);
/* Graphs that are replayed in turn can share the turns, each going on where the last ended, which for a small layer
 * takes far fewer launches. Returns how many launches come before the graph `index`, from 0 to `graphs`. */
int qk_rotation_launches_before(const qk_gpu *gpu, const qk_rotation *rotation, int64_t m, int index, int graphs);

#endif
