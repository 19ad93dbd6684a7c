/* A block's routed experts, taken together. */
#include "model/architecture.h"
#include "model/model.h"
#include "model/roles.h"
#include "qkiln_experts.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { NAME_BYTES = 512 };

/* The digits of the expert's number in the name of expert 0: after ".experts.", or else at the end. */
static size_t number_at(const char *name) {
    const char *marker = strstr(name, ".experts.");
    return marker ? (size_t)(marker - name) + strlen(".experts.") : strlen(name) - 1;
}

/* The same layer of another expert; or NULL. */
static const qk_stored_layer *layer_of_expert(const qk_model *model, const qk_stored_layer *first, int64_t expert) {
    char name[NAME_BYTES + 32];
    const size_t at = number_at(first->name);
    snprintf(name, sizeof name, "%.*s%" PRId64 "%s", (int)at, first->name, expert, first->name + at + 1);
    const qk_stored_layer *found = qk_model_layer_named(model, name);
    return found && found->expert == expert ? found : NULL;
}

static const qk_stored_layer *with_leaf(const qk_model *model, const qk_stored_layer *down, const char *leaf) {
    char name[NAME_BYTES + 32];
    const qk_name_parts parts = qk_parse_name(model->type, down->name);
    snprintf(name, sizeof name, "%.*s%s%s", (int)parts.leaf, down->name, leaf,
             down->name + parts.leaf + parts.leaf_length);
    const qk_stored_layer *found = qk_model_layer_named(model, name);
    return found && found->expert == 0 && strlen(found->name) < NAME_BYTES ? found : NULL;
}

/* False unless the layers of expert 0 are there, and their shapes agree. */
static bool find_parts(const qk_model *model, const qk_stored_layer *down, qk_expert_set *set) {
    static const char *const leaves[][2] = {
        {"gate_proj", "up_proj"}, {"w1", "w3"}, {"ffn_gate_exps", "ffn_up_exps"}, {"gate_up_proj"}, {"mlp1"}};
    for (size_t i = 0; i < QK_COUNT_OF(leaves); i++) {
        const qk_stored_layer *gate = with_leaf(model, down, leaves[i][0]);
        const qk_stored_layer *up = leaves[i][1] ? with_leaf(model, down, leaves[i][1]) : NULL;
        if (!gate || (leaves[i][1] && !up)) continue;
        *set = (qk_expert_set){.parts = {gate, up, down}};
        const int64_t width = down->scheme.desc.k;
        return up ? gate->scheme.desc.n == width && up->scheme.desc.n == width : gate->scheme.desc.n == 2 * width;
    }
    return false;
}

static bool has_expert(const qk_model *model, const qk_expert_set *set, int64_t expert) {
    for (int part = 0; part < QK_EXPERT_PARTS; part++)
        if (set->parts[part] && !layer_of_expert(model, set->parts[part], expert)) return false;
    return true;
}

/* What all its layers' names start with. */
static char *name_of(const qk_model *model, const qk_stored_layer *down) {
    const size_t leaf = qk_parse_name(model->type, down->name).leaf, number = number_at(down->name);
    const size_t end = leaf < number ? leaf : number;
    return strndup(down->name, end ? end - 1 : 0);
}

static qk_status add_if_whole(qk_model *model, const qk_stored_layer *down) {
    qk_expert_set set;
    if (strlen(down->name) >= NAME_BYTES || !find_parts(model, down, &set)) return QK_OK;
    while (set.experts <= QK_MAX_EXPERTS && has_expert(model, &set, set.experts)) set.experts++;
    if (!set.experts || set.experts > QK_MAX_EXPERTS || (down->experts && set.experts != down->experts)) return QK_OK;
    set.name = name_of(model, down);
    model->expert_sets[model->expert_set_count++] = set;
    return set.name ? QK_OK : QK_MODEL_FAIL_MEMORY();
}

static bool starts_a_set(const qk_stored_layer *layer) { return layer->role == QK_ROLE_DOWN && layer->expert == 0; }

qk_status qk_model_find_expert_sets(qk_model *model, const qk_settings *settings) {
    size_t most = 0;
    for (size_t i = 0; i < model->layer_count; i++) most += starts_a_set(&model->layers[i]);
    model->expert_gate = model->gguf.is_gpt_oss ? QK_GATE_CLAMPED : qk_gate_of(settings);
    model->top_k = model->gguf.top_k > 0 ? model->gguf.top_k : qk_top_k(settings);
    if (!most) return QK_OK;
    model->expert_sets = calloc(most, sizeof *model->expert_sets);
    if (!model->expert_sets) return QK_MODEL_FAIL_MEMORY();
    for (size_t i = 0; i < model->layer_count; i++)
        if (starts_a_set(&model->layers[i])) QK_TRY(add_if_whole(model, &model->layers[i]));
    return QK_OK;
}

/* Only gpt-oss interleaves its rows, and its config does not tell of its clamps. */
qk_gate qk_model_expert_gate(const qk_model *model, qk_role role) {
    if (role == QK_ROLE_DOWN) return QK_GATE_NONE;
    return role == QK_ROLE_GATE_UP_INTERLEAVED ? QK_GATE_CLAMPED : model->expert_gate;
}

static qk_status set_at(const qk_model *model, int64_t index, const qk_expert_set **set) {
    QK_MODEL_REQUIRE(model);
    if (index < 0 || (size_t)index >= model->expert_set_count)
        return QK_MODEL_FAIL(QK_ERR_SIZE, "the index is %" PRId64 ", but %s has %zu expert layers", index, model->path,
                             model->expert_set_count);
    *set = &model->expert_sets[index];
    return QK_OK;
}

qk_status qk_model_expert_layer_info(const qk_model *model, int64_t index, qk_expert_layer_info *info) {
    const qk_expert_set *set = NULL;
    QK_MODEL_REQUIRE(info);
    QK_TRY(QK_MODEL_CHECK_STRUCT(qk_expert_layer_info, info, gate_flags));
    QK_TRY(set_at(model, index, &set));
    const qk_role role = set->parts[QK_EXPERT_GATE]->role;
    *info = (qk_expert_layer_info){.size = info->size,
                                   .name = set->name,
                                   .experts = set->experts,
                                   .top_k = model->top_k,
                                   .hidden = set->parts[QK_EXPERT_DOWN]->scheme.desc.n,
                                   .width = set->parts[QK_EXPERT_DOWN]->scheme.desc.k,
                                   .gate = qk_model_expert_gate(model, role),
                                   .gate_flags = role == QK_ROLE_GATE_UP_INTERLEAVED ? QK_OP_GATE_INTERLEAVED : 0};
    return QK_OK;
}

static qk_status examined_form(const qk_stored_layer *layer, qk_weights *form) {
    *form = qk_layer_form(layer);
    return qk_layer_examine(layer, form);
}

/* One op serves all the experts, so each must be like the first. */
static qk_status read_part(const qk_model *model, const qk_stored_layer *first, int64_t expert, const qk_rank *rank,
                           qk_weights **weights) {
    const qk_stored_layer *layer = layer_of_expert(model, first, expert);
    qk_weights own, usual;
    QK_TRY(qk_model_read_layer(model, layer - model->layers, rank, weights));
    if (!*weights) return QK_OK;
    QK_TRY(examined_form(layer, &own));
    QK_TRY(examined_form(first, &usual));
    if (qk_forms_share_an_op(&own, &usual) && !layer->tensors[QK_BIAS] == !first->tensors[QK_BIAS]) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED,
                         "%s: %s differs from %s in its shape, format, zeros, act-order or bias: run them apart",
                         model->path, layer->name, first->name);
}

qk_status qk_model_read_expert(const qk_model *model, int64_t index, int64_t expert, const qk_rank *rank,
                               qk_weights **gate_up, qk_weights **down) {
    const qk_expert_set *set = NULL;
    QK_MODEL_REQUIRE(gate_up);
    QK_MODEL_REQUIRE(down);
    *gate_up = *down = NULL;
    QK_TRY(set_at(model, index, &set));
    if (expert < 0 || expert >= set->experts)
        return QK_MODEL_FAIL(QK_ERR_SIZE, "expert is %" PRId64 ", but %s has %" PRId64, expert, set->name,
                             set->experts);
    qk_weights *parts[QK_EXPERT_PARTS] = {0};
    qk_status status = QK_OK;
    for (int part = 0; part < QK_EXPERT_PARTS && status == QK_OK; part++)
        if (set->parts[part]) status = read_part(model, set->parts[part], expert, rank, &parts[part]);
    const bool fusing = status == QK_OK && parts[QK_EXPERT_UP];
    if (fusing) status = qk_weights_fuse((const qk_weights *const *)parts, 2, gate_up);
    if (status == QK_OK && !fusing) *gate_up = parts[QK_EXPERT_GATE];
    else qk_weights_free(parts[QK_EXPERT_GATE]);
    qk_weights_free(parts[QK_EXPERT_UP]);
    if (status == QK_OK) *down = parts[QK_EXPERT_DOWN];
    else qk_weights_free(parts[QK_EXPERT_DOWN]);
    return status;
}
