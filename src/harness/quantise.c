/* Round-to-nearest on the host, for unsigned codes. */
#include "harness/layer.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/parallel.h"

#include <math.h>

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
