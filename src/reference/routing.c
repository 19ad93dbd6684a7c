#include "reference/routing.h"

#include "base/numbers.h"
#include "reference/bound.h"

#include <math.h>

int64_t qk_reference_expert(const qk_routing *routing, int64_t experts, int64_t choice) {
    int64_t id = routing->flags & QK_ROUTING_INT64_IDS ? ((const int64_t *)routing->ids)[choice]
                                                       : ((const int32_t *)routing->ids)[choice];
    if (routing->expert_map) id = id >= 0 && id < routing->map_size ? routing->expert_map[id] : -1;
    return id >= 0 && id < experts ? id : -1;
}

double qk_reference_weight(const qk_routing *routing, int64_t choice, bool on_input) {
    if (!routing->weights || on_input != ((routing->flags & QK_ROUTING_WEIGHTS_ON_INPUT) != 0)) return 1;
    return qk_load_float(routing->weight_type, routing->weights, (size_t)choice);
}

void qk_reference_grouping(const qk_routing *routing, int64_t experts, int32_t *offsets, int32_t *places,
                           int32_t *row_experts) {
    const int64_t choices = routing->tokens * routing->top_k;
    int32_t row = 0;
    for (int64_t choice = 0; choice < choices; choice++) places[choice] = row_experts[choice] = -1;
    for (int32_t expert = 0; expert < experts; expert++) {
        offsets[expert] = row;
        for (int64_t choice = 0; choice < choices; choice++) {
            if (qk_reference_expert(routing, experts, choice) != expert) continue;
            row_experts[row] = expert;
            places[choice] = row++;
        }
    }
    offsets[experts] = row;
}

static qk_expected rounded(qk_type type, double value, double error) {
    return (qk_expected){value, qk_error_after_rounding(type, value, error)};
}

qk_expected qk_reference_add_choice(qk_expected sum, double weight, double value) {
    return rounded(QK_F32, sum.value + weight * value, sum.bound);
}

qk_expected qk_reference_finish_sum(qk_expected sum, double scalar, double residual, qk_type output) {
    const qk_expected y = rounded(QK_F32, scalar * sum.value + residual, fabs(scalar) * sum.bound);
    return rounded(output, y.value, y.bound);
}
