#include "harness/mixture.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "reference/routing.h"

#include <math.h>
#include <stdlib.h>

static const qk_problem *problem_of(const qk_bank *bank) { return qk_op_problem(bank->op); }
static const qk_bank *last_bank(const qk_mixture_desc *desc) { return desc->second ? desc->second : desc->first; }
static int64_t choices_of(const qk_mixture *mixture) { return mixture->desc.tokens * mixture->desc.top_k; }
static void *data(const qk_matrix *matrix) { return matrix->buffer.data; }

static qk_status create_list(const qk_mixture *mixture, qk_type type, int64_t count, qk_matrix *list) {
    return qk_matrix_create(mixture->gpu, type, 1, count, count, list);
}

static qk_status create_routing(qk_mixture *mixture) {
    const qk_mixture_desc *desc = &mixture->desc;
    const int64_t choices = choices_of(mixture), experts = problem_of(desc->first)->experts;
    const size_t room = (size_t)choices + 1;
    qk_routing *host = &mixture->host;
    *host = qk_routing_for(desc->tokens, desc->top_k, calloc(room, sizeof(int64_t)),
                           desc->weight_type ? calloc(room, sizeof(float)) : NULL);
    mixture->offsets = calloc((size_t)experts + 2 * room, sizeof(int32_t));
    if (!host->ids || (desc->weight_type && !host->weights) || !mixture->offsets) return QK_FAIL_MEMORY();
    mixture->places = mixture->offsets + experts + 1;
    mixture->row_experts = mixture->places + choices;
    if (desc->weight_type) host->weight_type = desc->weight_type;
    host->flags = desc->routing_flags;
    host->expert_map = desc->map;
    host->map_size = desc->map_size;

    QK_TRY(create_list(mixture, QK_INT32, choices * (host->flags & QK_ROUTING_INT64_IDS ? 2 : 1), &mixture->ids));
    QK_TRY(create_list(mixture, host->weight_type, host->weights ? choices : 0, &mixture->weights));
    QK_TRY(create_list(mixture, QK_INT32, desc->map_size, &mixture->map));
    QK_TRY(create_list(mixture, QK_INT32, experts + 1, &mixture->found_offsets));
    QK_TRY(create_list(mixture, QK_INT32, choices, &mixture->found_places));
    mixture->device = *host;
    mixture->device.ids = data(&mixture->ids);
    mixture->device.weights = data(&mixture->weights);
    mixture->device.expert_map = data(&mixture->map);
    return qk_gpu_upload(mixture->gpu, data(&mixture->map), desc->map, mixture->map.buffer.bytes);
}

/* The 8-bit twin of a matrix, if the bank needs one. Only a scale for the tensor is not written over. */
static qk_status create_codes(const qk_bank *bank, int64_t rows, qk_random *random, qk_matrix *codes,
                              qk_matrix *scales) {
    if (!qk_has_8_bit_x(problem_of(bank))) return QK_OK;
    QK_TRY(qk_bank_create_input(bank, rows, 0, codes, scales));
    qk_guarded_free(bank->gpu, &codes->buffer); /* qk_quantize_x pads the last row too */
    QK_TRY(qk_guarded_create(bank->gpu, (size_t)(rows * codes->stride), bank->gpu->simulated, &codes->buffer));
    return qk_matrix_randomise(bank->gpu, scales, 0.02, 0.03, random);
}

static qk_status create_inputs(qk_mixture *mixture, qk_random *random) {
    const qk_mixture_desc *desc = &mixture->desc;
    const qk_problem *problem = problem_of(desc->first);
    const int64_t rows = desc->x_for_each_choice ? choices_of(mixture) : desc->tokens;
    const qk_type type = qk_has_8_bit_x(problem) ? QK_BF16 : problem->activation;
    QK_TRY(qk_matrix_create(mixture->gpu, type, rows, problem->k, problem->k + (desc->awkward ? 8 : 0), &mixture->x));
    QK_TRY(qk_matrix_randomise(mixture->gpu, &mixture->x, -1, 1, random));
    QK_TRY(create_codes(desc->first, rows, random, &mixture->x_codes, &mixture->x_scales));
    QK_TRY(qk_bank_create_input(desc->first, choices_of(mixture), 0, &mixture->rows, &mixture->row_scales));
    if (!desc->second) return QK_OK;
    QK_TRY(qk_bank_create_output(desc->first, choices_of(mixture), 0, &mixture->hidden));
    return create_codes(desc->second, choices_of(mixture), random, &mixture->hidden_codes, &mixture->hidden_scales);
}

static qk_status create_outputs(qk_mixture *mixture, qk_random *random) {
    const qk_mixture_desc *desc = &mixture->desc;
    const qk_bank *bank = last_bank(desc);
    const int64_t rows = desc->second ? desc->tokens : choices_of(mixture), gap = desc->awkward ? 8 : 0;
    QK_TRY(qk_bank_create_output(bank, choices_of(mixture), 0, &mixture->results));
    QK_TRY(qk_bank_create_output(bank, rows, gap, &mixture->staged_y));
    QK_TRY(qk_bank_create_output(bank, rows, gap, &mixture->y));
    QK_TRY(qk_bank_create_output(bank, desc->awkward ? rows : 0, 2 * gap, &mixture->residual));
    return qk_matrix_randomise(mixture->gpu, &mixture->residual, -1, 1, random);
}

qk_status qk_mixture_create(const qk_mixture_desc *desc, qk_mixture *mixture) {
    *mixture = (qk_mixture){.desc = *desc,
                            .gpu = desc->first->gpu,
                            .product_scalar = desc->second ? 1 : qk_bank_scalar(desc->first, 1),
                            .sum_scalar = desc->second && desc->awkward ? 2.5 : 1};
    const size_t bytes =
        desc->second ? qk_expert_layer_workspace_size(desc->first->op, desc->second->op, desc->tokens, desc->top_k)
                     : qk_routed_workspace_size(desc->first->op, desc->tokens, desc->top_k);
    qk_random random = {desc->seed};
    QK_TRY(qk_guarded_create(mixture->gpu, bytes, mixture->gpu->simulated, &mixture->workspace));
    QK_TRY(create_routing(mixture));
    QK_TRY(create_inputs(mixture, &random));
    QK_TRY(create_outputs(mixture, &random));
    return qk_mixture_route_randomly(mixture, qk_random_bits(&random));
}

void qk_mixture_free(qk_mixture *mixture) {
    qk_matrix *const matrices[] = {&mixture->ids,
                                   &mixture->weights,
                                   &mixture->map,
                                   &mixture->x,
                                   &mixture->x_codes,
                                   &mixture->x_scales,
                                   &mixture->found_offsets,
                                   &mixture->found_places,
                                   &mixture->rows,
                                   &mixture->row_scales,
                                   &mixture->hidden,
                                   &mixture->hidden_codes,
                                   &mixture->hidden_scales,
                                   &mixture->results,
                                   &mixture->residual,
                                   &mixture->staged_y,
                                   &mixture->y};
    for (size_t i = 0; i < QK_COUNT_OF(matrices); i++) qk_matrix_free(mixture->gpu, matrices[i]);
    qk_guarded_free(mixture->gpu, &mixture->workspace);
    free((void *)mixture->host.ids);
    free((void *)mixture->host.weights);
    free(mixture->offsets);
    *mixture = (qk_mixture){0};
}

qk_status qk_mixture_route(qk_mixture *mixture, const int64_t *ids) {
    const qk_routing *host = &mixture->host;
    const int64_t experts = problem_of(mixture->desc.first)->experts;
    qk_random random = {mixture->desc.seed};
    for (int64_t i = 0; i < choices_of(mixture); i++) {
        if (host->flags & QK_ROUTING_INT64_IDS) ((int64_t *)host->ids)[i] = ids[i];
        else ((int32_t *)host->ids)[i] = (int32_t)ids[i];
        const double weight = qk_reference_expert(host, experts, i) < 0 ? NAN : 0.6 + 0.4 * qk_random_real(&random);
        if (host->weights) qk_store_float(host->weight_type, (void *)host->weights, (size_t)i, weight);
    }
    qk_reference_grouping(host, experts, mixture->offsets, mixture->places, mixture->row_experts);
    QK_TRY(qk_gpu_upload(mixture->gpu, data(&mixture->ids), host->ids, mixture->ids.buffer.bytes));
    return qk_gpu_upload(mixture->gpu, data(&mixture->weights), host->weights, mixture->weights.buffer.bytes);
}

static bool is_among(int64_t id, const int64_t *ids, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (ids[i] == id) return true;
    return false;
}

qk_status qk_mixture_route_randomly(qk_mixture *mixture, uint64_t seed) {
    const qk_mixture_desc *desc = &mixture->desc;
    const int64_t range = desc->map ? desc->map_size : problem_of(desc->first)->experts;
    int64_t *ids = calloc((size_t)choices_of(mixture) + 1, sizeof *ids);
    if (!ids) return QK_FAIL_MEMORY();
    qk_random random = {seed};
    for (int64_t i = 0; i < choices_of(mixture); i++) {
        const int64_t earlier = i % desc->top_k % range;
        do ids[i] = qk_random_between(&random, 0, range - 1);
        while (is_among(ids[i], ids + i - earlier, earlier));
    }
    const qk_status status = qk_mixture_route(mixture, ids);
    free(ids);
    return status;
}

qk_operands qk_mixture_operands(const qk_mixture *mixture, qk_stage stage) {
    static const qk_matrix none;
    const bool for_tensor = problem_of(mixture->desc.first)->x_scales == QK_X_SCALES_TENSOR;
    if (stage == QK_STAGE_FIRST)
        return (qk_operands){&mixture->rows, for_tensor ? &mixture->x_scales : &mixture->row_scales, &none,
                             mixture->desc.second ? &mixture->hidden : &mixture->results, mixture->product_scalar};
    const qk_matrix *hidden = data(&mixture->hidden_codes) ? &mixture->hidden_codes : &mixture->hidden;
    return (qk_operands){hidden, &mixture->hidden_scales, &none, &mixture->results, 1};
}

qk_routing qk_mixture_summing(const qk_mixture *mixture, const qk_routing *routing) {
    qk_routing summing = *routing;
    if (mixture->desc.second) return summing;
    summing.tokens = choices_of(mixture);
    summing.top_k = 1;
    return summing;
}

static qk_status quantise(const qk_mixture *mixture, const qk_bank *bank, const qk_matrix *from, const qk_matrix *codes,
                          const qk_matrix *scales) {
    if (!data(codes)) return QK_OK;
    qk_quantize_x_args args = qk_quantize_x_args_for(from->rows, data(from), from->type, data(codes), data(scales));
    args.x_stride = from->stride;
    args.flags = mixture->desc.args_flags;
    return qk_quantize_x(bank->op, &args, mixture->gpu->stream);
}

static qk_status launch_grouping(const qk_mixture *mixture) {
    const qk_matrix *x = qk_mixture_input(mixture);
    const qk_routing routing =
        mixture->desc.x_for_each_choice ? qk_mixture_summing(mixture, &mixture->device) : mixture->device;
    qk_group_args args =
        qk_group_args_for(data(&mixture->found_offsets), data(&mixture->found_places), data(x), data(&mixture->rows));
    args.workspace = mixture->workspace.data;
    args.workspace_bytes = qk_group_workspace_size(mixture->desc.first->op, routing.tokens, routing.top_k);
    args.x_stride = x->stride;
    args.x_scales = data(&mixture->x_scales);
    args.row_scales = data(&mixture->row_scales);
    args.flags = mixture->desc.args_flags;
    QK_TRY(quantise(mixture, mixture->desc.first, &mixture->x, &mixture->x_codes, &mixture->x_scales));
    return qk_group_tokens(mixture->desc.first->op, &args, &routing, mixture->gpu->stream);
}

static qk_args args_for(const qk_mixture *mixture, const qk_bank *bank, const qk_operands *operands,
                        const void *weights) {
    qk_args args = qk_bank_args(bank, operands);
    if (weights) args.weights = weights;
    args.workspace = mixture->workspace.data;
    args.workspace_bytes = mixture->workspace.bytes;
    args.flags = mixture->desc.args_flags;
    return args;
}

static qk_status launch_product(const qk_mixture *mixture, qk_stage stage, const qk_stand_ins *with) {
    const bool second = stage == QK_STAGE_SECOND;
    const qk_bank *bank = second ? mixture->desc.second : mixture->desc.first;
    if (!bank) return QK_OK;
    const qk_operands operands = qk_mixture_operands(mixture, stage);
    const qk_args args = args_for(mixture, bank, &operands, with->weights[second]);
    if (second) QK_TRY(quantise(mixture, bank, &mixture->hidden, &mixture->hidden_codes, &mixture->hidden_scales));
    return qk_matmul_grouped_with_plan(bank->op, with->plan, &args, data(&mixture->found_offsets),
                                       mixture->gpu->stream);
}

static qk_status launch_combining(const qk_mixture *mixture) {
    const qk_routing routing = qk_mixture_summing(mixture, &mixture->device);
    qk_combine_args args =
        qk_combine_args_for(data(&mixture->results), data(&mixture->found_places), data(&mixture->staged_y));
    args.y_stride = mixture->staged_y.stride;
    args.residual = data(&mixture->residual);
    args.residual_stride = mixture->residual.stride;
    args.scalar = mixture->sum_scalar;
    args.flags = mixture->desc.args_flags;
    return qk_combine(last_bank(&mixture->desc)->op, &args, &routing, mixture->gpu->stream);
}

qk_status qk_mixture_launch_stage(const qk_mixture *mixture, qk_stage stage, const qk_stand_ins *with) {
    if (stage == QK_STAGE_GROUP) return launch_grouping(mixture);
    return stage == QK_STAGE_COMBINE ? launch_combining(mixture) : launch_product(mixture, stage, with);
}

static qk_status launch_routed(const qk_mixture *mixture, const void *weights) {
    const qk_bank *bank = mixture->desc.first;
    const qk_operands operands = {qk_mixture_input(mixture), &mixture->x_scales, &mixture->residual, &mixture->y,
                                  mixture->product_scalar};
    const qk_args args = args_for(mixture, bank, &operands, weights);
    QK_TRY(quantise(mixture, bank, &mixture->x, &mixture->x_codes, &mixture->x_scales));
    return qk_matmul_routed(bank->op, &args, &mixture->device, mixture->gpu->stream);
}

qk_status qk_mixture_launch(const qk_mixture *mixture, const qk_stand_ins *with) {
    const qk_bank *first = mixture->desc.first, *second = mixture->desc.second;
    if (!second) return launch_routed(mixture, with->weights[0]);
    qk_expert_layer_args args =
        qk_expert_layer_args_for(data(&mixture->x), with->weights[0] ? with->weights[0] : first->packed.data,
                                 with->weights[1] ? with->weights[1] : second->packed.data, data(&mixture->y),
                                 mixture->workspace.data, mixture->workspace.bytes);
    args.x_stride = mixture->x.stride;
    args.y_stride = mixture->y.stride;
    args.gate_up_bias = data(&first->bias);
    args.down_bias = data(&second->bias);
    args.residual = data(&mixture->residual);
    args.residual_stride = mixture->residual.stride;
    args.scalar = mixture->sum_scalar;
    args.flags = mixture->desc.args_flags;
    args.x_type = mixture->x.type;
    if (problem_of(first)->x_scales == QK_X_SCALES_TENSOR) args.x_scales = data(&mixture->x_scales);
    if (problem_of(second)->x_scales == QK_X_SCALES_TENSOR) args.down_x_scale = data(&mixture->hidden_scales);
    return qk_expert_layer(first->op, second->op, &args, &mixture->device, mixture->gpu->stream);
}
