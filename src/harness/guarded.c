#include "harness/guarded.h"

#include "base/numbers.h"

#include <stdlib.h>

qk_status qk_guarded_create(const qk_gpu *gpu, size_t bytes, bool bare, qk_guarded *buffer) {
    *buffer = (qk_guarded){.bytes = bytes, .guard_bytes = bare ? 0 : QK_GUARD_BYTES};
    if (bytes == 0) return QK_OK;
    void *allocation = NULL;
    QK_TRY(qk_gpu_allocate(gpu, bytes + 2 * buffer->guard_bytes, &allocation));
    buffer->data = (unsigned char *)allocation + buffer->guard_bytes;
    return qk_gpu_fill(gpu, allocation, QK_POISON, bytes + 2 * buffer->guard_bytes);
}

void qk_guarded_free(const qk_gpu *gpu, qk_guarded *buffer) {
    if (buffer->data) qk_gpu_free(gpu, buffer->data - buffer->guard_bytes);
    *buffer = (qk_guarded){0};
}

qk_status qk_judge_guards(const qk_gpu *gpu, const qk_guarded *buffer, const char *name, qk_verdict *verdict) {
    if (!buffer->data || !buffer->guard_bytes) return QK_OK;
    const unsigned char *const sides[] = {buffer->data - QK_GUARD_BYTES, buffer->data + buffer->bytes};
    for (size_t side = 0; side < QK_COUNT_OF(sides); side++) {
        unsigned char guard[QK_GUARD_BYTES];
        QK_TRY(qk_gpu_download(gpu, guard, sides[side], sizeof guard));
        const size_t clean = qk_poison_length(guard, sizeof guard);
        if (clean < sizeof guard)
            qk_verdict_fail(verdict, "guard byte %zu %s %s was written", clean, side ? "after" : "before", name);
    }
    return QK_OK;
}

/* The guard at the end holds a whole row more, which is where a missing bound on M would write. */
static void set_rows(qk_image *image, int64_t rows) {
    image->rows = rows;
    image->size = image->start + (size_t)((rows + 1) * image->stride) * qk_type_bytes(image->type) + QK_GUARD_BYTES;
}

qk_status qk_mirror_create(const qk_gpu *gpu, const qk_image *shape, int offset, qk_mirror *mirror) {
    *mirror = (qk_mirror){.image = *shape};
    qk_image *image = &mirror->image;
    image->bytes = NULL;
    image->start = QK_GUARD_BYTES + (size_t)offset * qk_type_bytes(image->type);
    set_rows(image, shape->rows);
    void *allocation = NULL;
    QK_TRY(qk_gpu_allocate(gpu, image->size, &allocation));
    mirror->allocation = allocation;
    image->bytes = malloc(image->size);
    return image->bytes ? QK_OK : QK_FAIL_MEMORY();
}

void qk_mirror_free(const qk_gpu *gpu, qk_mirror *mirror) {
    qk_gpu_free(gpu, mirror->allocation);
    free(mirror->image.bytes);
    *mirror = (qk_mirror){0};
}

qk_status qk_mirror_reset(const qk_gpu *gpu, qk_mirror *mirror, int64_t rows) {
    set_rows(&mirror->image, rows);
    return qk_gpu_fill(gpu, mirror->allocation, QK_POISON, mirror->image.size);
}

qk_status qk_mirror_fetch(const qk_gpu *gpu, qk_mirror *mirror) {
    return qk_gpu_download(gpu, mirror->image.bytes, mirror->allocation, mirror->image.size);
}
