/* How ranks share a layer. */
#include "model/model.h"

#include <inttypes.h>

enum { VOCABULARY_PADDING = 64 };

static qk_status check_place(const char *kind, int64_t rank, int64_t size) {
    if (size >= 1 && size <= QK_MODEL_MAX_RANKS && rank >= 0 && rank < size) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_SIZE, "%s_rank is %" PRId64 " of %" PRId64 ", but must be below a size from 1 to %d",
                         kind, rank, size, QK_MODEL_MAX_RANKS);
}

qk_status qk_check_rank(const qk_rank *rank) {
    QK_TRY(QK_MODEL_CHECK_STRUCT(qk_rank, rank, ep_size));
    QK_TRY(check_place("tp", rank->tp_rank, rank->tp_size));
    return check_place("ep", rank->ep_rank, rank->ep_size);
}

typedef struct cutting {
    const qk_model *model;
    const qk_stored_layer *layer;
    int64_t rank, ranks;
    qk_share *share;
} cutting;

static qk_status check_divides(const cutting *cut, int64_t parts, int64_t count, const char *what) {
    if (count < 1)
        return QK_MODEL_FAIL(QK_ERR_UNSUPPORTED, "%s: it does not say how many %s %s has, so ranks cannot share it",
                             cut->model->path, what, cut->layer->name);
    if (count % parts == 0) return QK_OK;
    return QK_MODEL_FAIL(QK_ERR_SIZE, "%s: %" PRId64 " ranks do not divide the %" PRId64 " %s of %s", cut->model->path,
                         cut->ranks, count, what, cut->layer->name);
}

static void add_rows(const cutting *cut, int64_t first, int64_t count) {
    cut->share->pieces[cut->share->count++].rows = (qk_range){first, count};
}

/* This rank's part of some rows, in whole units. */
static qk_status cut_rows(const cutting *cut, int64_t first, int64_t count, int64_t unit) {
    QK_TRY(check_divides(cut, cut->ranks * unit, count, "rows"));
    add_rows(cut, first + cut->rank * (count / cut->ranks), count / cut->ranks);
    return QK_OK;
}

static qk_status cut_key_values(const cutting *cut, int64_t first, int64_t count) {
    const int64_t heads = cut->layer->kv_heads;
    if (heads < 1 || heads >= cut->ranks || cut->ranks % heads) {
        QK_TRY(check_divides(cut, cut->ranks, heads, "key-value heads"));
        return cut_rows(cut, first, count, 1);
    }
    QK_TRY(check_divides(cut, heads, count, "rows"));
    add_rows(cut, first + cut->rank / (cut->ranks / heads) * (count / heads), count / heads);
    return QK_OK;
}

static qk_status cut_qkv(const cutting *cut, int64_t n) {
    const int64_t heads = cut->layer->heads, kv_heads = cut->layer->kv_heads;
    QK_TRY(check_divides(cut, 1, kv_heads, "key-value heads"));
    QK_TRY(check_divides(cut, heads + 2 * kv_heads, n, "rows"));
    const int64_t width = n / (heads + 2 * kv_heads);
    QK_TRY(cut_rows(cut, 0, heads * width, 1));
    QK_TRY(cut_key_values(cut, heads * width, kv_heads * width));
    return cut_key_values(cut, (heads + kv_heads) * width, kv_heads * width);
}

static qk_status cut_columns(const cutting *cut, int64_t n, int64_t k) {
    QK_TRY(check_divides(cut, cut->ranks, k / 8, "runs of 8 columns"));
    cut->share->columns = (qk_range){cut->rank * (k / cut->ranks), k / cut->ranks};
    add_rows(cut, 0, n);
    return QK_OK;
}

static qk_status cut_vocabulary(const cutting *cut, int64_t n) {
    const int64_t padded = qk_round_up(n, VOCABULARY_PADDING), each = padded / cut->ranks, first = cut->rank * each;
    QK_TRY(check_divides(cut, cut->ranks, padded, "padded rows"));
    if (first < n) add_rows(cut, first, qk_min(each, n - first));
    return QK_OK;
}

static qk_status cut_by_role(const cutting *cut, qk_role role, int64_t n, int64_t k) {
    if (role >= QK_ROLE_Q && role <= QK_ROLE_O) QK_TRY(check_divides(cut, cut->ranks, cut->layer->heads, "heads"));
    switch (role) {
    case QK_ROLE_Q:
    case QK_ROLE_GATE:
    case QK_ROLE_UP: return cut_rows(cut, 0, n, 1);
    case QK_ROLE_K:
    case QK_ROLE_V: return cut_key_values(cut, 0, n);
    case QK_ROLE_QKV: return cut_qkv(cut, n);
    case QK_ROLE_GATE_UP:
        QK_TRY(check_divides(cut, 2 * cut->ranks, n, "rows"));
        QK_TRY(cut_rows(cut, 0, n / 2, 1));
        return cut_rows(cut, n / 2, n / 2, 1);
    case QK_ROLE_GATE_UP_INTERLEAVED: return cut_rows(cut, 0, n, 2);
    case QK_ROLE_O:
    case QK_ROLE_DOWN: return cut_columns(cut, n, k);
    case QK_ROLE_HEAD: return cut_vocabulary(cut, n);
    default: add_rows(cut, 0, n); return QK_OK;
    }
}

static qk_share no_rows_of(const qk_stored_layer *layer, const qk_weights *whole) {
    return (qk_share){.pieces = {{.from = whole}, {.from = whole}, {.from = whole}},
                      .columns = {0, layer->scheme.desc.k}};
}

qk_status qk_parts_of(const qk_model *model, const qk_stored_layer *layer, const qk_weights *whole, qk_share *parts) {
    *parts = no_rows_of(layer, whole);
    return cut_by_role(&(cutting){model, layer, 0, 1, parts}, layer->role, layer->scheme.desc.n, layer->scheme.desc.k);
}

qk_status qk_share_of(const qk_model *model, const qk_stored_layer *layer, const qk_weights *whole, const qk_rank *rank,
                      qk_share *share) {
    const int64_t n = layer->scheme.desc.n, k = layer->scheme.desc.k;
    *share = no_rows_of(layer, whole);
    if (layer->expert >= 0 && rank->ep_size > 1) {
        const cutting deal = {model, layer, rank->ep_rank, rank->ep_size, share};
        QK_TRY(check_divides(&deal, deal.ranks, layer->experts, "experts"));
        if (layer->expert / (layer->experts / deal.ranks) == deal.rank) add_rows(&deal, 0, n);
        return QK_OK;
    }
    const cutting cut = {model, layer, rank->tp_rank, rank->tp_size, share};
    return cut_by_role(&cut, cut.ranks == 1 ? QK_ROLE_OTHER : layer->role, n, k);
}

bool qk_share_is_whole(const qk_share *share) {
    const qk_piece *piece = &share->pieces[0];
    return share->count == 1 && piece->rows.count == piece->from->desc.n && share->columns.count == piece->from->desc.k;
}
