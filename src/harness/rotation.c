#include "harness/rotation.h"

#include "base/integers.h"

enum { ROTATION_BYTES = 320 << 20, MOST_COPIES = 2048, ALIGNMENT = 1024 };

static int64_t copies_wanted(size_t bytes_read) { return qk_max(2, ROTATION_BYTES / (int64_t)bytes_read + 1); }

int qk_rotation_copies(const qk_gpu *gpu, size_t bytes_read) {
    return (int)qk_min(copies_wanted(bytes_read), gpu->simulated ? 2 : MOST_COPIES);
}

qk_status qk_rotation_create(const qk_gpu *gpu, size_t bytes, size_t bytes_read, qk_rotation *rotation) {
    const int copies = qk_rotation_copies(gpu, bytes_read);
    *rotation = (qk_rotation){.pitch = (size_t)qk_round_up((int64_t)bytes, ALIGNMENT),
                              .copies = copies,
                              .fits_in_cache = copies < copies_wanted(bytes_read)};
    void *data = NULL;
    QK_TRY(qk_gpu_allocate(gpu, rotation->pitch * (size_t)copies, &data));
    rotation->data = data;
    return qk_gpu_fill(gpu, data, 0, rotation->pitch);
}

qk_status qk_rotation_spread(const qk_gpu *gpu, const qk_rotation *rotation) {
    return qk_gpu_repeat(gpu, rotation->data, rotation->pitch, rotation->pitch * (size_t)rotation->copies);
}

void qk_rotation_free(const qk_gpu *gpu, qk_rotation *rotation) {
    qk_gpu_free(gpu, rotation->data);
    *rotation = (qk_rotation){0};
}

int qk_rotation_launches(const qk_gpu *gpu, const qk_rotation *rotation, int64_t m) {
    if (gpu->simulated) return 1;
    return (int)qk_round_up(m < 1024 ? 24 : 4, rotation->copies);
}

int qk_rotation_launches_before(const qk_gpu *gpu, const qk_rotation *rotation, int64_t m, int index, int graphs) {
    const int64_t each = qk_min(qk_rotation_launches(gpu, rotation, m), m < 1024 ? 48 : 8);
    return (int)(qk_round_up(graphs * each, rotation->copies) * index / graphs);
}
