/* The ops that a model needs on all its ranks, worked out by the code that slices and fuses its weights. */
#include "model/model.h"
#include "qkiln_experts.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct listing {
    const qk_model *model;
    qk_rank rank;
    qk_op_visitor visit;
    void *user;
    json_t *seen; /* a set of texts, which stand for ops and for sets of siblings */
} listing;

typedef struct key {
    char text[1024];
    size_t length;
} key;

static void add_to_key(key *to, const qk_weights *form, qk_role role) {
    const qk_op_desc *desc = &form->desc;
    const int64_t fields[] = {desc->n,
                              desc->k,
                              desc->weight,
                              desc->group_size,
                              desc->zeros,
                              desc->zero,
                              desc->scale_type,
                              desc->bias_type,
                              (int64_t)desc->flags,
                              desc->group_channels,
                              desc->group_count,
                              desc->global_scales,
                              desc->experts,
                              role};
    for (size_t i = 0; i < QK_COUNT_OF(fields); i++)
        to->length +=
            (size_t)snprintf(to->text + to->length, sizeof to->text - to->length, "%lx,", (unsigned long)fields[i]);
}

bool qk_forms_share_an_op(const qk_weights *one, const qk_weights *other) {
    key first = {0}, second = {0};
    add_to_key(&first, one, QK_ROLE_OTHER);
    add_to_key(&second, other, QK_ROLE_OTHER);
    return strcmp(first.text, second.text) == 0;
}

static qk_status is_new(const listing *list, const key *wanted, bool *fresh) {
    *fresh = !json_object_get(list->seen, wanted->text);
    return *fresh && json_object_set_new(list->seen, wanted->text, json_null()) != 0 ? QK_MODEL_FAIL_MEMORY() : QK_OK;
}

static qk_status offer(const listing *list, const qk_weights *form, qk_role role, const char *name) {
    key own = {0};
    bool fresh = false;
    add_to_key(&own, form, role);
    QK_TRY(is_new(list, &own, &fresh));
    qk_op_desc desc = form->desc;
    desc.activation = list->model->activation;
    return fresh ? list->visit(list->user, &desc, role, name) : QK_OK;
}

/* Offers a layer's op, and the one that holds the same layer of all the rank's experts. */
static qk_status offer_with_experts(const listing *list, const qk_weights *form, qk_role role,
                                    const qk_stored_layer *layer) {
    QK_TRY(offer(list, form, role, layer->name));
    qk_weights stack = *form;
    stack.desc.experts = layer->expert < 0 ? 0 : layer->experts / list->rank.ep_size;
    stack.desc.gate = qk_model_expert_gate(list->model, role);
    if (role == QK_ROLE_GATE_UP_INTERLEAVED) stack.desc.flags |= QK_OP_GATE_INTERLEAVED;
    const bool in_layer = role == QK_ROLE_GATE_UP || role == QK_ROLE_GATE_UP_INTERLEAVED || role == QK_ROLE_DOWN;
    const qk_op_desc *desc = &stack.desc;
    const bool fits =
        desc->experts >= 1 && desc->experts <= QK_MAX_EXPERTS && qk_shape_fits(desc->experts * desc->n, desc->k);
    return in_layer && fits && !(desc->gate && desc->n % 2) ? offer(list, &stack, role, layer->name) : QK_OK;
}

typedef struct siblings {
    const qk_stored_layer *layers[QK_MAX_SIBLINGS];
    qk_weights forms[QK_MAX_SIBLINGS];
    int count;
} siblings;

/* Offers the share, and where it is fused in the file, its parts too. */
static qk_status offer_share(const listing *list, const qk_stored_layer *layer, const qk_share *share,
                             qk_weights *form) {
    qk_share parts = *share;
    if (qk_share_is_whole(share) && qk_parts_of(list->model, layer, share->pieces[0].from, &parts) != QK_OK)
        parts.count = 0;
    for (int i = 0; i < parts.count && parts.count > 1; i++) {
        const qk_role first = layer->role == QK_ROLE_QKV ? QK_ROLE_Q : QK_ROLE_GATE;
        QK_TRY(qk_join_form(&parts.pieces[i], 1, parts.columns, form));
        QK_TRY(offer(list, form, (qk_role)(first + (qk_role)i), layer->name));
    }
    if (qk_share_is_whole(share)) *form = *share->pieces[0].from;
    else QK_TRY(qk_join_form(share->pieces, share->count, share->columns, form));
    return offer_with_experts(list, form, layer->role, layer);
}

static qk_role fused_role(qk_role first) {
    if (first == QK_ROLE_GATE) return QK_ROLE_GATE_UP;
    return first == QK_ROLE_Q || first == QK_ROLE_K ? QK_ROLE_QKV : QK_ROLE_OTHER;
}

static qk_status offer_for_rank(const listing *list, const siblings *set, const qk_rank *rank) {
    qk_weights shares[QK_MAX_SIBLINGS], fused;
    qk_piece pieces[QK_MAX_SIBLINGS];
    for (int i = 0; i < set->count; i++) {
        qk_share share;
        QK_TRY(qk_share_of(list->model, set->layers[i], &set->forms[i], rank, &share));
        if (!share.count) return QK_OK;
        QK_TRY(offer_share(list, set->layers[i], &share, &shares[i]));
        pieces[i] = (qk_piece){&shares[i], {0, shares[i].desc.n}};
    }
    /* Siblings that cannot be fused run apart. */
    if (set->count < 2 || qk_join_form(pieces, set->count, (qk_range){0, shares[0].desc.k}, &fused) != QK_OK)
        return QK_OK;
    return offer_with_experts(list, &fused, fused_role(set->layers[0]->role), set->layers[0]);
}

/* Most sets are like an earlier one. An expert is listed for the rank that has it. */
static qk_status offer_for_ranks(const listing *list, const siblings *set) {
    const qk_stored_layer *first = set->layers[0];
    key own = {0};
    bool fresh = false;
    for (int i = 0; i < set->count; i++) add_to_key(&own, &set->forms[i], set->layers[i]->role);
    snprintf(own.text + own.length, sizeof own.text - own.length, "%d %d %d %d %d %d", (int)first->heads,
             (int)first->kv_heads, first->expert < 0 ? -1 : (int)first->experts, set->forms[0].layout,
             set->forms[1].layout, set->forms[2].layout);
    QK_TRY(is_new(list, &own, &fresh));
    qk_rank rank = list->rank;
    if (first->expert >= 0 && first->experts >= rank.ep_size)
        rank.ep_rank = qk_min(first->expert / (first->experts / rank.ep_size), rank.ep_size - 1);
    for (rank.tp_rank = 0; fresh && rank.tp_rank < rank.tp_size; rank.tp_rank++)
        QK_TRY(offer_for_rank(list, set, &rank));
    return QK_OK;
}

enum { OTHER_SCALES = 1, REORDERED = 2, POSSIBILITIES = 4 };

/* False if a config leaves no such possibility open. */
static bool suppose(int possibility, siblings *set) {
    int open = 0;
    for (int i = 0; i < set->count; i++) {
        const qk_scheme *scheme = &set->layers[i]->scheme;
        qk_op_desc *desc = &set->forms[i].desc;
        const int own = (scheme->other_scale_type ? OTHER_SCALES : 0) |
                        (scheme->may_reorder && qk_desc_groups(desc) > 1 ? REORDERED : 0);
        if (own & possibility & OTHER_SCALES) desc->scale_type = scheme->other_scale_type;
        if (own & possibility & REORDERED) desc->flags |= QK_OP_ACT_ORDER;
        open |= own;
    }
    return (open & possibility) == possibility;
}

/* Siblings are listed together, at the first of them. */
static qk_status list_layer(const listing *list, int64_t index) {
    int64_t indices[QK_MAX_SIBLINGS];
    siblings set = {0};
    QK_TRY(qk_model_siblings(list->model, index, indices, &set.count));
    if (indices[0] != index) return QK_OK;
    for (int i = 0; i < set.count; i++) {
        set.layers[i] = &list->model->layers[indices[i]];
        set.forms[i] = qk_layer_form(set.layers[i]);
        QK_TRY(qk_layer_examine(set.layers[i], &set.forms[i]));
    }
    for (int possibility = 0; possibility < POSSIBILITIES; possibility++) {
        siblings supposed = set;
        if (suppose(possibility, &supposed)) QK_TRY(offer_for_ranks(list, &supposed));
    }
    return QK_OK;
}

qk_status qk_model_each_op(const qk_model *model, int64_t tp_size, int64_t ep_size, qk_op_visitor visit, void *user) {
    listing list = {model, qk_rank_for(0, tp_size), visit, user, NULL};
    list.rank.ep_size = ep_size;
    QK_MODEL_REQUIRE(model);
    QK_MODEL_REQUIRE(visit);
    QK_TRY(qk_check_rank(&list.rank));
    list.seen = json_object();
    qk_status status = list.seen ? QK_OK : QK_MODEL_FAIL_MEMORY();
    for (size_t i = 0; i < model->layer_count && status == QK_OK; i++) status = list_layer(&list, (int64_t)i);
    json_decref(list.seen);
    return status;
}
