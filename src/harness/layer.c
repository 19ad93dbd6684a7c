#include "harness/layer.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/parallel.h"
#include "harness/random.h"

#include <math.h>
#include <stdlib.h>

void qk_layer_free(qk_layer *layer) {
    free(layer->codes);
    free(layer->scales);
    free(layer->zeros);
    *layer = (qk_layer){0};
}

qk_status qk_layer_blank(const qk_problem *problem, qk_layout layout, qk_layer *layer) {
    *layer = (qk_layer){.problem = *problem, .layout = layout};
    qk_source_sizes sizes;
    QK_TRY(qk_source_sizes_of(problem, layout, &sizes));
    layer->codes = calloc(sizes.codes, 1);
    layer->scales = calloc(sizes.scales, 1);
    layer->zeros = sizes.zeros ? calloc(sizes.zeros, 1) : NULL;
    return layer->codes && layer->scales && (layer->zeros || !sizes.zeros) ? QK_OK : QK_FAIL_MEMORY();
}

static void fill_bytes(qk_random *random, uint8_t *bytes, size_t count) {
    size_t at = 0;
    for (; at + sizeof(uint64_t) <= count; at += sizeof(uint64_t)) {
        const uint64_t bits = qk_random_bits(random);
        memcpy(bytes + at, &bits, sizeof bits);
    }
    for (; at < count; at++) bytes[at] = (uint8_t)qk_random_bits(random);
}

/* In fp16, 64 products of up to 16 leave room for scales that differ by a factor of two, and no more. */
static double exact_magnitude(const qk_problem *problem, qk_random *random) {
    const int64_t octaves = problem->flags & QK_OP_F16_ACCUMULATE ? 1 : 3;
    return ldexp(0x1p-7, (int)qk_random_between(random, 0, octaves));
}

qk_status qk_layer_random(const qk_problem *problem, qk_layout layout, qk_values values, uint64_t seed,
                          qk_layer *layer) {
    QK_TRY(qk_layer_blank(problem, layout, layer));
    layer->values = values;
    qk_source_sizes sizes;
    QK_TRY(qk_source_sizes_of(problem, layout, &sizes));
    qk_random random = {seed};
    fill_bytes(&random, layer->codes, sizes.codes);
    if (layer->zeros) fill_bytes(&random, layer->zeros, sizes.zeros);
    const size_t scale_count = sizes.scales / qk_type_bytes(problem->scale_type);
    for (size_t i = 0; i < scale_count; i++) {
        const double magnitude =
            values == QK_VALUES_EXACT ? exact_magnitude(problem, &random) : 0.007 + 0.005 * qk_random_real(&random);
        qk_store_float(problem->scale_type, layer->scales, i, qk_random_sign(&random) * magnitude);
    }
    return QK_OK;
}

typedef struct quantising {
    const float *dense;
    qk_layer *layer;
} quantising;

static double clamp(double value, double least, double most) {
    if (value < least) return least;
    return value > most ? most : value;
}

/* The scale is the least that keeps both ends of the group within the codes on their side of the zero. */
static void quantise_group(qk_layer *layer, size_t group, const float *weights, int64_t count, uint8_t *codes) {
    const qk_problem *problem = &layer->problem;
    const double top = (1 << qk_type_bits(problem->weight)) - 1;
    double least = 0, most = 0, zero = problem->zero;
    for (int64_t i = 0; i < count; i++) {
        least = weights[i] < least ? weights[i] : least;
        most = weights[i] > most ? weights[i] : most;
    }
    if (problem->zeros == QK_ZEROS_INT) {
        zero = most > least ? rint(top * -least / (most - least)) : 0;
        layer->zeros[group] = (uint8_t)zero;
    }
    const double wanted = fmax(zero > 0 ? -least / zero : 0, zero < top ? most / (top - zero) : 0);
    qk_store_float(problem->scale_type, layer->scales, group, wanted);
    const double scale = qk_load_float(problem->scale_type, layer->scales, group);
    for (int64_t i = 0; i < count; i++)
        codes[i] = (uint8_t)clamp(zero + (scale > 0 ? rint(weights[i] / scale) : 0), 0, top);
}

static qk_status quantise_row(void *user, int64_t channel) {
    const quantising *work = user;
    const qk_problem *problem = &work->layer->problem;
    const int64_t groups = qk_group_count(problem), size = groups == 1 ? problem->k : problem->group_size;
    for (int64_t group = 0; group < groups; group++) {
        const int64_t first = channel * problem->k + group * size;
        quantise_group(work->layer, (size_t)(channel * groups + group), work->dense + first,
                       qk_min(size, problem->k - group * size), work->layer->codes + first);
    }
    return QK_OK;
}

qk_status qk_layer_quantise(const qk_problem *problem, const float *dense, qk_layer *layer) {
    QK_TRY(qk_layer_blank(problem, QK_LAYOUT_PLAIN, layer));
    quantising work = {dense, layer};
    return qk_parallel_for(problem->n, qk_core_count(), quantise_row, &work);
}
