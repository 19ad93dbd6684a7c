#include "exercise.h"

#include "harness/random.h"
#include "reference/reference.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_LAYERS = 8, FUZZ_STEPS = 200000 };

#define EXPECT(condition)                                                                                              \
    do {                                                                                                               \
        if (condition) break;                                                                                          \
        fprintf(stderr, "line %d: not %s (%s; %s)\n", __LINE__, #condition, qk_model_last_error(), qk_last_error());   \
        abort();                                                                                                       \
    } while (0)

typedef struct view {
    qk_problem problem;
    qk_source source;
    qk_weights_info info;
} view;

/* Any weights make an op, and have exactly the bytes that packing reads. */
static view view_of(const qk_weights *weights) {
    qk_op_desc desc = qk_op_desc_for(0, 0, QK_UINT4, QK_F16);
    view seen = {.source = qk_source_for(QK_LAYOUT_PLAIN, NULL, NULL, NULL), .info = qk_weights_info_default()};
    qk_source_sizes sizes;
    EXPECT(qk_weights_describe(weights, &desc, &seen.source, &seen.info) == QK_OK);
    EXPECT(qk_problem_from_desc(&desc, &seen.problem) == QK_OK);
    EXPECT(qk_source_sizes_of(&seen.problem, seen.source.layout, &sizes) == QK_OK);
    const size_t wanted[QK_BIAS] = {sizes.codes,        sizes.scales,      sizes.zeros,        sizes.table,
                                    sizes.super_scales, sizes.scale_table, sizes.global_scales};
    for (int slot = 0; slot < QK_BIAS; slot++) EXPECT(weights->buffers[slot].bytes == wanted[slot]);
    return seen;
}

static bool same(double one, double other) { return one == other || !(isfinite(one) || isfinite(other)); }

static double bias_of(const view *seen, int64_t row) {
    return seen->info.bias ? qk_load_float(seen->problem.bias_type, seen->info.bias, (size_t)row) : 0;
}

/* The rows of `part` from `at` on must be these of the whole. */
static void expect_part(const view *whole, qk_range rows, int64_t column, const view *part, int64_t at) {
    double *all = malloc((size_t)whole->problem.k * sizeof *all),
           *some = malloc((size_t)part->problem.k * sizeof *some);
    EXPECT(all && some);
    for (int64_t i = 0; i < rows.count; i++) {
        EXPECT(qk_reference_row(&whole->problem, &whole->source, rows.first + i, all) == QK_OK);
        EXPECT(qk_reference_row(&part->problem, &part->source, at + i, some) == QK_OK);
        for (int64_t k = 0; k < part->problem.k; k++) EXPECT(same(some[k], all[column + k]));
        EXPECT(same(bias_of(part, at + i), column ? 0 : bias_of(whole, rows.first + i)));
    }
    free(all);
    free(some);
}

/* Its ends are multiples of a random power of two, so that both the quick and the slow ways to copy are taken. */
static qk_range random_range(qk_random *random, int64_t extent, int64_t least_unit) {
    int64_t unit = least_unit << qk_random_between(random, 0, 7);
    if (unit > extent) unit = least_unit;
    const int64_t first = qk_random_between(random, 0, extent / unit - 1);
    return (qk_range){first * unit, qk_random_between(random, 1, extent / unit - first) * unit};
}

static void slice_and_fuse(const qk_weights *weights, const view *whole, qk_random *random) {
    const qk_range columns = random_range(random, whole->problem.k, 8);
    qk_range rows[2];
    qk_weights *slices[2], *fused = NULL, *again = NULL;
    for (int i = 0; i < 2; i++) {
        rows[i] = random_range(random, whole->problem.n, 1);
        EXPECT(qk_weights_slice(weights, rows[i].first, rows[i].count, columns.first, columns.count, &slices[i]) ==
               QK_OK);
    }
    const view first = view_of(slices[0]);
    expect_part(whole, rows[0], columns.first, &first, 0);
    EXPECT(qk_weights_fuse((const qk_weights *const *)slices, 2, &fused) == QK_OK);
    const view both = view_of(fused);
    expect_part(whole, rows[0], columns.first, &both, 0);
    expect_part(whole, rows[1], columns.first, &both, rows[0].count);

    const qk_range some_rows = random_range(random, both.problem.n, 1), some = random_range(random, columns.count, 8);
    EXPECT(qk_weights_slice(fused, some_rows.first, some_rows.count, some.first, some.count, &again) == QK_OK);
    const view twice = view_of(again);
    expect_part(&both, some_rows, some.first, &twice, 0);
    qk_weights *const made[] = {slices[0], slices[1], fused, again};
    for (size_t i = 0; i < QK_COUNT_OF(made); i++) qk_weights_free(made[i]);
}

/* The reference decodes only what an op takes, so the decoder of other layers is tried on those. */
static void expect_expansion(const qk_model *model, int64_t index, const view *whole) {
    const int64_t n = whole->problem.n, k = whole->problem.k;
    if (qk_layout_is_gguf(whole->source.layout) || whole->problem.scale_type == QK_LUT8) return;
    float *dense = malloc((size_t)(n * k) * sizeof *dense);
    double *row = malloc((size_t)k * sizeof *row);
    EXPECT(dense && row && qk_layer_expand(model, &model->layers[index], dense) == QK_OK);
    for (int64_t i = 0; i < n; i++) {
        EXPECT(qk_reference_row(&whole->problem, &whole->source, i, row) == QK_OK);
        for (int64_t j = 0; j < k; j++) EXPECT(same(dense[i * k + j], (float)row[j]));
    }
    free(dense);
    free(row);
}

static bool exercise_layer(const qk_model *model, int64_t index, int slices) {
    const qk_rank rank = qk_rank_for(1, 2);
    qk_weights *weights = NULL;
    if (qk_model_read_layer(model, index, &rank, &weights) == QK_OK && weights) view_of(weights);
    qk_weights_free(weights);
    if (qk_model_read_layer(model, index, NULL, &weights) != QK_OK) return false;
    const view whole = view_of(weights);
    qk_random random = {model->layers[index].stored_bytes};
    for (int i = 0; i < slices; i++) slice_and_fuse(weights, &whole, &random);
    expect_expansion(model, index, &whole);
    qk_weights_free(weights);
    return true;
}

static qk_status expect_valid_op(void *user, const qk_op_desc *desc, qk_role role, const char *layer) {
    qk_problem problem;
    (void)user;
    (void)role;
    EXPECT(layer && qk_problem_from_desc(desc, &problem) == QK_OK);
    return QK_OK;
}

static void exercise_expert_layer(const qk_model *model, int64_t index) {
    qk_expert_layer_info info = qk_expert_layer_info_default();
    qk_weights *gate_up = NULL, *down = NULL;
    EXPECT(qk_model_expert_layer_info(model, index, &info) == QK_OK);
    if (qk_model_read_expert(model, index, info.experts - 1, NULL, &gate_up, &down) != QK_OK) return;
    EXPECT(gate_up->desc.n == 2 * info.width && down->desc.k == info.width && down->desc.n == info.hidden);
    qk_weights_free(gate_up);
    qk_weights_free(down);
}

static void expand_skipped(const qk_model *model, int64_t index) {
    qk_layer_info info = qk_layer_info_default();
    if (qk_model_expand_skipped(model, index, &info, NULL) != QK_OK) return;
    float *dense = malloc((size_t)(info.n * info.k) * sizeof *dense);
    EXPECT(dense);
    qk_model_expand_skipped(model, index, &info, dense);
    free(dense);
}

int exercise_model(const qk_model *model, int slices) {
    int read = 0;
    int64_t index = 0;
    qk_model_each_op(model, 1, 1, expect_valid_op, NULL);
    qk_model_each_op(model, 4, 2, expect_valid_op, NULL);
    qk_model_find_layer(model, "layers.0.q_proj", &index);
    for (index = 0; index < MOST_LAYERS && (size_t)index < model->layer_count; index++)
        read += exercise_layer(model, index, slices);
    for (index = 0; index < MOST_LAYERS && (size_t)index < model->skipped_count; index++) expand_skipped(model, index);
    if (model->expert_set_count) exercise_expert_layer(model, 0);
    return read;
}

void fuzz_begin(fuzz_input *input) {
    input->model = calloc(1, sizeof *input->model);
    EXPECT(input->model);
    input->model->path = strdup("model");
    qk_settings_start(&input->settings, "model");
    /* The real limit allows seconds of work, and a fuzzer wants thousands of inputs in each. */
    input->settings.steps_left = FUZZ_STEPS;
}

json_t *fuzz_take_json(const uint8_t **data, size_t *size) {
    const size_t length = *size ? strnlen((const char *)*data, *size) : 0, taken = length + (length < *size);
    json_t *root = NULL;
    qk_json_parse("config.json", (const char *)*data, length, JSON_DECODE_INT_AS_REAL, &root);
    if (taken) *data += taken;
    *size -= taken;
    return root;
}

void fuzz_finish(fuzz_input *input, qk_status so_far, bool is_gguf) {
    qk_model *model = input->model;
    if (so_far == QK_OK && qk_tensors_finish(&model->tensors) == QK_OK &&
        qk_model_choose_format(model, &input->settings, is_gguf) == QK_OK &&
        qk_model_find_layers(model, &input->settings) == QK_OK)
        exercise_model(model, 1);
    qk_settings_free(&input->settings);
    qk_model_close(model);
}
