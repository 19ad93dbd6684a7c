/* Finds a model's layers, in its tensors or else in its config. */
#include "model/architecture.h"
#include "model/grid.h"
#include "model/model.h"
#include "model/roles.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct search {
    qk_model *model;
    qk_settings *settings;
    bool disagrees;
} search;

/* Lists double whenever their count reaches a power of two. NULL for want of memory. */
static void *with_room(void *list, size_t count, size_t each) {
    return count & (count - 1) ? list : realloc(list, (count ? 2 * count : 1) * each);
}

QK_PRINTF(4, 5) static qk_status skip(qk_model *model, const char *name, size_t length, const char *why, ...) {
    char reason[160];
    va_list details;
    va_start(details, why);
    vsnprintf(reason, sizeof reason, why, details);
    va_end(details);
    qk_skipped *list = with_room(model->skipped, model->skipped_count, sizeof *list);
    if (!list) return QK_MODEL_FAIL_MEMORY();
    model->skipped = list;
    qk_skipped *added = &list[model->skipped_count++];
    *added = (qk_skipped){strndup(name, length), strdup(reason), NULL};
    return added->name && added->reason ? QK_OK : QK_MODEL_FAIL_MEMORY();
}

static void classify(const search *s, qk_stored_layer *layer) {
    const qk_name_parts parts = qk_parse_name(s->model->type, layer->name);
    const qk_heads heads = qk_heads_of(s->settings, parts.block);
    const qk_gguf *gguf = &s->model->gguf;
    layer->role = parts.role;
    layer->expert = parts.expert;
    layer->experts = parts.expert < 0 ? 0 : qk_expert_count(s->settings);
    layer->heads = gguf->heads ? gguf->heads : heads.query;
    layer->kv_heads = gguf->heads ? gguf->kv_heads : heads.key_value;
    if (!layer->kv_heads) layer->kv_heads = layer->heads;
    layer->stacked = 1;
}

/* Takes over the name, which may be NULL for want of memory. */
static qk_status keep(qk_model *model, const qk_stored_layer *layer, char *name) {
    const bool full = model->layer_count == QK_MODEL_MAX_TENSORS;
    qk_stored_layer *list = name && !full ? with_room(model->layers, model->layer_count, sizeof *list) : NULL;
    if (!list) free(name);
    if (full)
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: it has more layers than the limit of %d", model->path,
                             QK_MODEL_MAX_TENSORS);
    if (!list) return QK_MODEL_FAIL_MEMORY();
    model->layers = list;
    list[model->layer_count] = *layer;
    list[model->layer_count++].name = name;
    return QK_OK;
}

/* "mlp.experts.down_proj" gives "mlp.experts.0.down_proj", and other names get the number last. */
static qk_status keep_stack(qk_model *model, qk_stored_layer layer) {
    const char *marker = strstr(layer.name, ".experts.");
    const int before = (int)(marker ? (size_t)(marker - layer.name) + strlen(".experts") : strlen(layer.name));
    if (strlen(layer.name) > 255) return qk_tensor_refuse(layer.tensors[QK_CODES], "named in at most 255 bytes");
    layer.stored_bytes /= (size_t)layer.stacked;
    for (layer.expert = 0; layer.expert < layer.stacked; layer.expert++) {
        char *name = NULL;
        layer.stacked_at = layer.expert;
        if (asprintf(&name, "%.*s.%" PRId64 "%s", before, layer.name, layer.expert, layer.name + before) < 0)
            name = NULL;
        QK_TRY(keep(model, &layer, name));
    }
    return QK_OK;
}

static qk_status keep_to_expand(qk_skipped *skipped, const qk_stored_layer *layer) {
    skipped->layer = malloc(sizeof *layer);
    if (!skipped->layer) return QK_MODEL_FAIL_MEMORY();
    *skipped->layer = *layer;
    skipped->layer->name = skipped->name;
    return QK_OK;
}

static qk_status keep_if_runnable(qk_model *model, const qk_stored_layer *layer, bool is_stack) {
    const int64_t k = layer->scheme.desc.k, size = layer->scheme.desc.group_size;
    if (k % 8) QK_TRY(skip(model, layer->name, SIZE_MAX, "K is %" PRId64 ", but must be a multiple of 8", k));
    else if (size != QK_WHOLE_ROW && size < k && size != 16 && size != 32 && size != 64 && size % 128)
        QK_TRY(skip(model, layer->name, SIZE_MAX,
                    "its groups of %" PRId64 " are not supported, only 16, 32, 64 and multiples of 128", size));
    else return is_stack ? keep_stack(model, *layer) : keep(model, layer, strdup(layer->name));
    return layer->tensors[QK_CODES] ? keep_to_expand(&model->skipped[model->skipped_count - 1], layer) : QK_OK;
}

/* ---- From tensors ---- */

static qk_status describe_extras(const qk_tensors *tensors, qk_stored_layer *layer) {
    if (!layer->tensors[QK_BIAS]) layer->tensors[QK_BIAS] = qk_layer_claim(layer, tensors, ".bias");
    const qk_tensor *bias = layer->tensors[QK_BIAS];
    /* For NVFP4 that tensor is another thing: the global scale of 4-bit activations. */
    if (qk_type_bits(layer->scheme.desc.weight) == 8) layer->x_scale = qk_layer_claim(layer, tensors, ".input_scale");
    QK_TRY(qk_tensor_expect_float(layer->x_scale));
    QK_TRY(qk_tensor_expect_float(bias));
    if (!bias) return QK_OK;
    layer->scheme.desc.bias_type = qk_tensor_float_type(bias);
    return qk_layer_expect(layer, bias, bias->dtype, layer->scheme.desc.n, 1);
}

/* The tensors decide which layers are quantised: a config's lists of exceptions are often wrong. */
static qk_status add_stored(const search *s, const char *suffix, qk_stored_layer *layer) {
    qk_model *model = s->model;
    classify(s, layer);
    layer->experts = 0; /* until `describe` finds a stack */
    layer->tensors[QK_CODES] = qk_layer_claim(layer, &model->tensors, suffix);
    QK_TRY(model->format->configure(s->settings, layer));
    QK_TRY(model->format->describe(&model->tensors, layer));
    QK_TRY(describe_extras(&model->tensors, layer));
    const bool is_stack = layer->experts;
    if (!is_stack && layer->expert >= 0) layer->experts = qk_expert_count(s->settings);
    layer->scheme.may_reorder = false;
    layer->scheme.other_scale_type = QK_TYPE_DEFAULT;
    return keep_if_runnable(model, layer, is_stack);
}

static qk_status skip_tensor(qk_model *model, const qk_tensor *tensor) {
    const bool is_weight = qk_ends_with(tensor->name, ".weight");
    const size_t length = strlen(tensor->name) - (is_weight ? strlen(".weight") : 0);
    if (qk_tensor_float_type(tensor)) return skip(model, tensor->name, length, "not quantised (%s)", tensor->dtype);
    if (tensor->rank == 3 && strstr(tensor->name, ".experts."))
        return skip(model, tensor->name, length, "stacked experts in %s are not supported", tensor->dtype);
    if (tensor->blocks || !is_weight)
        return skip(model, tensor->name, length, "not a linear layer (%s)", tensor->dtype);
    return skip(model, tensor->name, length, "%s is not supported", tensor->dtype);
}

static qk_status find_stored(const search *s) {
    const qk_tensors *tensors = &s->model->tensors;
    for (size_t i = 0; i < tensors->count; i++) {
        const char *name = tensors->items[i].name,
                   *suffix = s->model->format->codes_suffix(tensors, &tensors->items[i]);
        if (!suffix) continue;
        qk_stored_layer layer = {.name = strndup(name, strlen(name) - strlen(suffix))};
        const qk_status status = layer.name ? add_stored(s, suffix, &layer) : QK_MODEL_FAIL_MEMORY();
        free(layer.name);
        QK_TRY(status);
    }
    for (size_t i = 0; i < tensors->count; i++)
        if (!tensors->items[i].claimed && tensors->items[i].rank >= 2)
            QK_TRY(skip_tensor(s->model, &tensors->items[i]));
    return QK_OK;
}

/* The head is left out, as quantisers pad the vocabulary. */
static qk_status compare_with_stored(void *user, const char *name, int64_t n, int64_t k) {
    search *s = user;
    const qk_stored_layer *layer = qk_model_layer_named(s->model, name);
    if (!n || !layer || layer->role == QK_ROLE_HEAD || (layer->scheme.desc.n == n && layer->scheme.desc.k == k))
        return QK_OK;
    s->disagrees = true;
    return QK_MODEL_FAIL(QK_ERR_MALFORMED,
                         "%s: %s has N = %" PRId64 " and K = %" PRId64
                         ", which disagrees with the config: its sizes need %" PRId64 " and %" PRId64,
                         layer->tensors[QK_CODES]->path, name, layer->scheme.desc.n, layer->scheme.desc.k, n, k);
}

/* ---- From a config ---- */

static size_t implied_bytes(const qk_stored_layer *layer) {
    const qk_weights form = qk_layer_form(layer);
    const size_t zeros = form.desc.zeros > QK_ZEROS_CONSTANT ? qk_grid_of(&form, QK_ZEROS).bytes : 0;
    return qk_grid_of(&form, QK_CODES).bytes + qk_grid_of(&form, QK_SCALES).bytes + zeros;
}

static qk_status add_implied(void *user, const char *name, int64_t n, int64_t k) {
    const search *s = user;
    qk_stored_layer layer = {.name = (char *)name, .scheme.desc.k = k};
    classify(s, &layer);
    QK_TRY(s->model->format->configure(s->settings, &layer));
    if (layer.scheme.dense) return skip(s->model, name, SIZE_MAX, "the config leaves it unquantised");
    if (!qk_shape_fits(n, k))
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED,
                             "%s/config.json: it does not give a valid shape for %s; " QK_ASK_FOR_HEADERS,
                             s->settings->folder, name);
    layer.scheme.desc.n = n;
    layer.scheme.desc.k = k;
    layer.stored_bytes = implied_bytes(&layer);
    return keep_if_runnable(s->model, &layer, false);
}

static qk_status find_implied(search *s) {
    static const char *const towers[] = {"vision_config", "audio_config", "talker_config", "token2wav_config"};
    const json_t *root = s->settings->root, *thinker = json_object_get(root, "thinker_config");
    QK_TRY(qk_each_implied_layer(s->settings, add_implied, s));
    for (size_t i = 0; i < QK_COUNT_OF(towers); i++)
        if (json_is_object(json_object_get(root, towers[i])) || json_is_object(json_object_get(thinker, towers[i])))
            QK_TRY(skip(s->model, towers[i], SIZE_MAX, "only the weights' headers can tell its layers"));
    return QK_OK;
}

/* ---- Either ---- */

static int compare_layers(const void *left, const void *right) {
    return strverscmp(((const qk_stored_layer *)left)->name, ((const qk_stored_layer *)right)->name);
}

const qk_stored_layer *qk_model_layer_named(const qk_model *model, const char *name) {
    const qk_stored_layer wanted = {.name = (char *)name};
    return bsearch(&wanted, model->layers, model->layer_count, sizeof wanted, compare_layers);
}

static qk_status refuse_empty(const qk_model *model) {
    qk_model_set_error("%s: it has no %s layer that can run", model->path, model->format->name);
    if (!model->skipped_count) return QK_ERR_UNSUPPORTED;
    /* Dense layers say least about why. */
    const qk_skipped *example = model->skipped;
    for (size_t i = 0; i < model->skipped_count; i++)
        if (strstr(example->reason, "quantised")) example = &model->skipped[i];
    return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s; for example %s: %s", qk_model_last_error(), example->name,
                         example->reason);
}

qk_status qk_model_find_layers(qk_model *model, qk_settings *settings) {
    search s = {model, settings, false};
    QK_TRY(model->has_weights ? find_stored(&s) : find_implied(&s));
    if (!model->layer_count) return refuse_empty(model);
    qsort(model->layers, model->layer_count, sizeof *model->layers, compare_layers);
    QK_TRY(qk_model_find_expert_sets(model, settings));
    if (!model->has_weights || !settings->root) return QK_OK;
    /* With tensors at hand, an architecture that we do not know is no obstacle. */
    const qk_status status = qk_each_implied_layer(settings, compare_with_stored, &s);
    return s.disagrees ? status : QK_OK;
}
