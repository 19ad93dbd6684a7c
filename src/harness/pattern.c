#include "harness/pattern.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/random.h"

#include <math.h>
#include <stdlib.h>

static size_t index_of(const qk_pattern_desc *desc, int64_t plane, int64_t row, int64_t column) {
    return (size_t)(desc->offset + plane * desc->plane_stride + row * desc->row_stride + column);
}

static void draw(qk_pattern *pattern, qk_random *random, unsigned char *bytes, size_t first, size_t count) {
    const qk_pattern_desc *desc = &pattern->desc;
    for (size_t i = first; i < first + count; i++) {
        double value = desc->magnitude * qk_random_real(random);
        if (desc->half_infinite && qk_random_bits(random) & 1) value = INFINITY;
        qk_store_float(desc->type, bytes, i, desc->integers ? round(value) : value);
        pattern->values[i] = qk_load_float(desc->type, bytes, i);
    }
}

static qk_status fill(const qk_gpu *gpu, qk_pattern *pattern, unsigned char *bytes, size_t period_bytes) {
    const qk_pattern_desc *desc = &pattern->desc;
    qk_random random = {desc->seed};
    memset(bytes, QK_POISON, period_bytes);
    if (period_bytes < pattern->buffer.bytes) draw(pattern, &random, bytes, 0, pattern->period);
    else
        for (int64_t row = 0; row < desc->planes * desc->rows; row++)
            draw(pattern, &random, bytes, index_of(desc, row / desc->rows, row % desc->rows, 0), (size_t)desc->columns);
    QK_TRY(qk_gpu_upload(gpu, pattern->buffer.data, bytes, period_bytes));
    return qk_gpu_repeat(gpu, pattern->buffer.data, period_bytes, pattern->buffer.bytes);
}

qk_status qk_pattern_create(const qk_gpu *gpu, const qk_pattern_desc *desc, qk_pattern *pattern) {
    *pattern = (qk_pattern){.desc = *desc};
    if (desc->planes == 0 || desc->rows == 0 || desc->columns == 0) return QK_OK;
    const size_t extent = index_of(desc, desc->planes - 1, desc->rows - 1, desc->columns);
    const size_t element = qk_type_bytes(desc->type);
    QK_TRY(qk_guarded_create(gpu, extent * element, gpu->simulated, &pattern->buffer));
    pattern->period = (size_t)qk_min((int64_t)extent, QK_PATTERN_PERIOD);
    pattern->values = calloc(pattern->period, sizeof *pattern->values);
    unsigned char *bytes = calloc(pattern->period, element);
    const qk_status status =
        bytes && pattern->values ? fill(gpu, pattern, bytes, pattern->period * element) : QK_FAIL_MEMORY();
    free(bytes);
    return status;
}

void qk_pattern_free(const qk_gpu *gpu, qk_pattern *pattern) {
    qk_guarded_free(gpu, &pattern->buffer);
    free(pattern->values);
    *pattern = (qk_pattern){0};
}

void *qk_pattern_data(const qk_pattern *pattern) {
    if (!pattern->buffer.data) return NULL;
    return pattern->buffer.data + (size_t)pattern->desc.offset * qk_type_bytes(pattern->desc.type);
}

double qk_pattern_at(const qk_pattern *pattern, int64_t plane, int64_t row, int64_t column) {
    return pattern->values[index_of(&pattern->desc, plane, row, column) % QK_PATTERN_PERIOD];
}
