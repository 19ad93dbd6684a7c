/* Device buffers with QK_POISON on both sides. Free each after a failure too. */
#ifndef QK_HARNESS_GUARDED_H
#define QK_HARNESS_GUARDED_H

#include "harness/gpu.h"
#include "harness/verdict.h"

enum { QK_GUARD_BYTES = 256 };

typedef struct qk_guarded {
    unsigned char *data; /* device; NULL for 0 bytes */
    size_t bytes, guard_bytes;
} qk_guarded;

/* All of it starts as poison. A bare buffer has no guards: a simulator or a sanitizer then sees reads beyond it too. */
qk_status qk_guarded_create(const qk_gpu *gpu, size_t bytes, bool bare, qk_guarded *buffer);
void qk_guarded_free(const qk_gpu *gpu, qk_guarded *buffer);
qk_status qk_judge_guards(const qk_gpu *gpu, const qk_guarded *buffer, const char *name, qk_verdict *verdict);

/* A matrix that a kernel writes, and its copy on the host. */
typedef struct qk_mirror {
    unsigned char *allocation; /* device */
    qk_image image;
} qk_mirror;

/* `shape` gives the type, the most rows, the columns and the stride. The matrix starts `offset` elements after an
 * address that is aligned to QK_GUARD_BYTES. */
qk_status qk_mirror_create(const qk_gpu *gpu, const qk_image *shape, int offset, qk_mirror *mirror);
void qk_mirror_free(const qk_gpu *gpu, qk_mirror *mirror);
static inline void *qk_mirror_data(const qk_mirror *mirror) { return mirror->allocation + mirror->image.start; }
/* Poisons this many rows and their guards, ahead of a launch. */
qk_status qk_mirror_reset(const qk_gpu *gpu, qk_mirror *mirror, int64_t rows);
/* Waits, and copies them into the image. */
qk_status qk_mirror_fetch(const qk_gpu *gpu, qk_mirror *mirror);

#endif
