#include "model/architecture.h"

#include "model/families.h"

#include <inttypes.h>
#include <stdio.h>

/* Far above any model's, and small enough that three sizes can be multiplied. */
enum { MAX_SIZE = 1 << 20, MAX_VOCABULARY = 1 << 26, NAME_BYTES = 192 };

static const char *string_at(const json_t *level, const char *key) {
    const char *text = json_string_value(json_object_get(level, key));
    return text ? text : "";
}

const char *qk_model_type(const qk_settings *settings) { return string_at(settings->text.value, "model_type"); }

static int64_t size_or(const json_t *value, int64_t fallback) {
    const double number = json_number_value(value);
    return number >= 1 && number <= MAX_SIZE ? (int64_t)number : fallback;
}

static bool item_is(const qk_settings *settings, const char *list, int64_t index, const char *word) {
    return qk_setting_is(qk_setting_item(qk_setting_at(settings->text, list), (size_t)index), word);
}

qk_heads qk_heads_of(const qk_settings *settings, int64_t block) {
    const json_t *text = settings->text.value;
    const int64_t usual = size_or(json_object_get(text, "num_attention_heads"), 0);
    qk_heads heads = {0};
    heads.query = size_or(json_array_get(json_object_get(text, "num_attention_heads_per_layer"), (size_t)block), usual);
    heads.key_value = size_or(json_object_get(text, "num_key_value_heads"), heads.query);
    heads.width = usual ? size_or(json_object_get(text, "hidden_size"), 0) / usual : 0;
    heads.width =
        size_or(json_object_get(text, "head_dim"), size_or(json_object_get(text, "kv_channels"), heads.width));
    if (!item_is(settings, "layer_types", block, "full_attention")) return heads;
    /* Gemma 4's global attention has heads of its own. */
    heads.width = size_or(json_object_get(text, "global_head_dim"), heads.width);
    heads.keys_are_values = json_is_true(json_object_get(text, "attention_k_eq_v"));
    if (heads.keys_are_values)
        heads.key_value = size_or(json_object_get(text, "num_global_key_value_heads"), heads.key_value);
    return heads;
}

int64_t qk_expert_count(const qk_settings *settings) {
    const json_t *text = settings->text.value;
    const int64_t routed = size_or(json_object_get(text, "n_routed_experts"), 0);
    return size_or(json_object_get(text, "num_experts"), size_or(json_object_get(text, "num_local_experts"), routed));
}

int64_t qk_top_k(const qk_settings *settings) {
    const json_t *text = settings->text.value;
    return size_or(json_object_get(text, "num_experts_per_tok"), size_or(json_object_get(text, "top_k_experts"), 0));
}

qk_gate qk_gate_of(const qk_settings *settings) {
    const char *name = string_at(settings->text.value, "hidden_activation");
    if (!*name) name = string_at(settings->text.value, "hidden_act");
    if (!*name || strcmp(name, "silu") == 0 || strcmp(name, "swish") == 0) return QK_GATE_SILU;
    if (strcmp(name, "gelu_pytorch_tanh") == 0 || strcmp(name, "gelu_new") == 0) return QK_GATE_GELU_TANH;
    return strcmp(name, "gelu") == 0 ? QK_GATE_GELU : QK_GATE_NONE;
}

typedef struct walk {
    qk_settings *settings;
    qk_layer_visitor visit;
    void *user;
    qk_family family;
    const char *body, *head;
    int64_t blocks, hidden, dense_width, expert_width, shared_width, experts;
    int64_t first_sparse, sparse_every, sparse_step;
    int64_t q_rank, kv_rank, nope, rope, value;
} walk;

static qk_status require(const walk *w, const char *key, int64_t *size) {
    const qk_setting setting = qk_setting_at(w->settings->text, key);
    if (!setting.value)
        return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, setting, "the layers depend on it; " QK_ASK_FOR_HEADERS);
    return qk_setting_between(setting, 1, MAX_SIZE, size);
}

/* Leaves *size alone if the key is absent. */
static qk_status read_size(const walk *w, const char *key, int64_t least, int64_t *size) {
    return qk_setting_between(qk_setting_at(w->settings->text, key), least, MAX_SIZE, size);
}

/* Settings that add or reshape layers in ways that we do not follow. */
static qk_status refuse_variants(const walk *w) {
    static const char *const keys[] = {"enable_moe_block",
                                       "hidden_size_per_layer_input",
                                       "use_double_wide_mlp",
                                       "num_kv_shared_layers",
                                       "use_cla",
                                       "routed_expert_hidden_size",
                                       "shared_intermediate_size",
                                       "index_n_heads",
                                       "block_configs",
                                       "moe_layers"};
    for (size_t i = 0; i < QK_COUNT_OF(keys); i++) {
        const qk_setting setting = qk_setting_at(w->settings->text, keys[i]);
        /* Llama 4 may spell out what its interleaving step says. */
        if (w->family.always_shares_an_expert && json_is_array(setting.value)) continue;
        if (json_is_true(setting.value) || json_number_value(setting.value) != 0 || json_array_size(setting.value))
            return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, setting,
                                   "the layers of such a model are not known; " QK_ASK_FOR_HEADERS);
    }
    return QK_OK;
}

static qk_status find_family(walk *w) {
    const qk_settings *settings = w->settings;
    qk_setting level = settings->text;
    bool known = qk_find_family(qk_model_type(settings), &w->family);
    if (known && level.value != settings->root) {
        level.value = settings->root;
        known = qk_find_prefixes(string_at(level.value, "model_type"), &w->body, &w->head);
    }
    if (known) return refuse_variants(w);
    return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, qk_setting_at(level, "model_type"),
                           "that architecture's layers cannot be told from a config; " QK_ASK_FOR_HEADERS);
}

static qk_status read_attention(walk *w) {
    int64_t heads = 0;
    QK_TRY(require(w, "num_attention_heads", &heads));
    QK_TRY(read_size(w, "num_key_value_heads", 1, &heads));
    QK_TRY(w->family.needs_head_dim ? require(w, "head_dim", &heads) : read_size(w, "head_dim", 1, &heads));
    QK_TRY(read_size(w, "kv_lora_rank", 0, &w->kv_rank));
    if (!w->kv_rank) return QK_OK;
    QK_TRY(read_size(w, "q_lora_rank", 0, &w->q_rank));
    QK_TRY(require(w, "qk_nope_head_dim", &w->nope));
    QK_TRY(require(w, "qk_rope_head_dim", &w->rope));
    return require(w, "v_head_dim", &w->value);
}

static qk_status read_experts(walk *w) {
    int64_t shared = w->family.always_shares_an_expert;
    w->experts = qk_expert_count(w->settings);
    if (!w->experts == !!w->family.router)
        return QK_SETTING_FAIL(QK_ERR_UNSUPPORTED, qk_setting_at(w->settings->text, "model_type"),
                               "the config %s a number of experts; " QK_ASK_FOR_HEADERS, w->experts ? "has" : "lacks");
    w->expert_width = w->dense_width;
    QK_TRY(read_size(w, "moe_intermediate_size", 1, &w->expert_width));
    QK_TRY(read_size(w, "intermediate_size_mlp", 1, &w->dense_width));
    QK_TRY(read_size(w, "n_shared_experts", 0, &shared));
    w->shared_width = shared * w->expert_width;
    QK_TRY(read_size(w, "shared_expert_intermediate_size", 0, &w->shared_width));
    QK_TRY(read_size(w, "first_k_dense_replace", 0, &w->first_sparse));
    QK_TRY(read_size(w, "moe_layer_freq", 1, &w->sparse_every));
    QK_TRY(read_size(w, "decoder_sparse_step", 1, &w->sparse_step));
    return read_size(w, "interleave_moe_layer_step", 1, &w->sparse_step);
}

/* A layer with no leaf is one that the family lacks. */
static qk_status add(const walk *w, const char *parent, const char *leaf, int64_t n, int64_t k) {
    char name[2 * NAME_BYTES];
    if (!leaf) return QK_OK;
    QK_TRY(qk_settings_spend(w->settings, QK_MAX_MATCHING_STEPS / QK_MODEL_MAX_TENSORS));
    snprintf(name, sizeof name, "%s%s", parent, leaf);
    return w->visit(w->user, name, n, k);
}

static qk_status add_latent_attention(const walk *w, const char *block, int64_t heads) {
    if (w->q_rank) QK_TRY(add(w, block, "self_attn.q_a_proj", w->q_rank, w->hidden));
    QK_TRY(add(w, block, w->q_rank ? "self_attn.q_b_proj" : "self_attn.q_proj", heads * (w->nope + w->rope),
               w->q_rank ? w->q_rank : w->hidden));
    QK_TRY(add(w, block, "self_attn.kv_a_proj_with_mqa", w->kv_rank + w->rope, w->hidden));
    QK_TRY(add(w, block, "self_attn.kv_b_proj", heads * (w->nope + w->value), w->kv_rank));
    return add(w, block, w->family.o, w->hidden, heads * w->value);
}

static qk_status add_attention(const walk *w, const char *block, qk_heads heads) {
    const int64_t queries = heads.query * heads.width, keys = heads.key_value * heads.width;
    if (w->kv_rank) return add_latent_attention(w, block, heads.query);
    QK_TRY(add(w, block, w->family.qkv, queries + 2 * keys, w->hidden));
    if (!w->family.qkv) {
        QK_TRY(add(w, block, "self_attn.q_proj", queries, w->hidden));
        QK_TRY(add(w, block, "self_attn.k_proj", keys, w->hidden));
        if (!heads.keys_are_values) QK_TRY(add(w, block, "self_attn.v_proj", keys, w->hidden));
    }
    QK_TRY(add(w, block, w->family.attention_gate, 0, 0));
    return add(w, block, w->family.o, w->hidden, queries);
}

static qk_status add_mlp(const walk *w, const char *parent, int64_t width) {
    QK_TRY(add(w, parent, w->family.gate, width, w->hidden));
    QK_TRY(add(w, parent, w->family.up, width, w->hidden));
    QK_TRY(add(w, parent, w->family.gate_up, 2 * width, w->hidden));
    return add(w, parent, w->family.down, w->hidden, width);
}

static qk_status is_sparse(const walk *w, int64_t index, bool *sparse) {
    const json_t *dense = json_object_get(w->settings->text.value, "mlp_only_layers");
    *sparse = w->experts && index >= w->first_sparse && index % w->sparse_every == 0 &&
              (index + 1) % w->sparse_step == 0 && !item_is(w->settings, "mlp_layer_types", index, "dense");
    for (size_t i = 0; i < json_array_size(dense); i++)
        *sparse &= json_number_value(json_array_get(dense, i)) != (double)index;
    return qk_settings_spend(w->settings, json_array_size(dense));
}

static qk_status add_experts(const walk *w, const char *mlp) {
    char parent[NAME_BYTES];
    if (w->family.router_is_linear) QK_TRY(add(w, mlp, w->family.router, w->experts, w->hidden));
    for (int64_t i = 0; i < w->experts; i++) {
        snprintf(parent, sizeof parent, "%sexperts.%" PRId64 ".", mlp, i);
        QK_TRY(add_mlp(w, parent, w->expert_width));
    }
    if (!w->shared_width || !w->family.shared_expert) return QK_OK;
    snprintf(parent, sizeof parent, "%s%s.", mlp, w->family.shared_expert);
    return add_mlp(w, parent, w->shared_width);
}

static qk_status add_block(const walk *w, int64_t index) {
    char block[NAME_BYTES / 3], mlp[NAME_BYTES / 2];
    bool sparse = false;
    if (w->family.blocks) snprintf(block, sizeof block, "%s.%" PRId64 ".", w->family.blocks, index);
    else snprintf(block, sizeof block, "%slayers.%" PRId64 ".", w->body, index);
    snprintf(mlp, sizeof mlp, "%s%s.", block, w->family.mlp);
    QK_TRY(add_attention(w, block, qk_heads_of(w->settings, index)));
    QK_TRY(is_sparse(w, index, &sparse));
    return sparse ? add_experts(w, mlp) : add_mlp(w, mlp, w->dense_width);
}

static qk_status add_head(const walk *w) {
    qk_setting root = w->settings->text;
    root.value = w->settings->root;
    bool tied = w->family.ties_by_default;
    int64_t vocabulary = 0;
    QK_TRY(qk_setting_bool(qk_setting_at(root, "tie_word_embeddings"), &tied));
    QK_TRY(qk_setting_bool(qk_setting_at(w->settings->text, "tie_word_embeddings"), &tied));
    QK_TRY(qk_setting_between(qk_setting_at(w->settings->text, "vocab_size"), 0, MAX_VOCABULARY, &vocabulary));
    return tied ? QK_OK : add(w, w->head, "lm_head", vocabulary, w->hidden);
}

qk_status qk_each_implied_layer(qk_settings *settings, qk_layer_visitor visit, void *user) {
    walk w = {.settings = settings,
              .visit = visit,
              .user = user,
              .body = "model.",
              .head = "",
              .sparse_every = 1,
              .sparse_step = 1};
    QK_TRY(find_family(&w));
    QK_TRY(require(&w, "num_hidden_layers", &w.blocks));
    QK_TRY(require(&w, "hidden_size", &w.hidden));
    QK_TRY(require(&w, "intermediate_size", &w.dense_width));
    if (w.family.halves_width) w.dense_width /= 2;
    QK_TRY(read_attention(&w));
    QK_TRY(read_experts(&w));
    for (int64_t i = 0; i < w.blocks; i++) QK_TRY(add_block(&w, i));
    return add_head(&w);
}
