#include "cli/warm_ops.h"

#include "base/numbers.h"
#include "cli/arguments.h"

typedef struct model_visit {
    const qk_cli *cli;
    qk_cli_ops *ops;
    bool failed; /* so the message is ours, and not the model library's */
} model_visit;

static qk_status add_model_op(void *user, const qk_op_desc *given, qk_role role, const char *layer) {
    model_visit *visit = user;
    qk_op_desc desc = *given;
    visit->failed = true;
    QK_TRY(qk_cli_model_op(visit->cli, role, &desc));
    const qk_status status = qk_cli_add_op(visit->ops, &desc);
    if (status != QK_OK) return QK_FAIL(status, "%s: %s: %s", visit->cli->operands[0], layer, qk_last_error());
    visit->failed = false;
    return QK_OK;
}

static qk_status announce(const qk_cli *cli, const qk_model *model) {
    qk_model_info info = qk_model_info_default();
    QK_TRY(qk_cli_model_status(qk_model_get_info(model, &info)));
    qk_cli_progress("%s: %lld layers by its %s, for %s activations", info.format, (long long)info.layer_count,
                    info.has_weights ? "weights' headers" : "config",
                    qk_cli_string(cli, "act", qk_type_name(info.activation)));
    return QK_OK;
}

static qk_status add_model(const qk_cli *cli, qk_cli_ops *ops) {
    model_visit visit = {cli, ops, false};
    int64_t tp = 1, ep = 1;
    qk_model *model = NULL;
    QK_TRY(qk_cli_integer(cli, "tp", 1, QK_MODEL_MAX_RANKS, &tp));
    QK_TRY(qk_cli_integer(cli, "ep", 1, QK_MODEL_MAX_RANKS, &ep));
    QK_TRY(qk_cli_open_model(cli, &model));
    qk_status status = qk_model_each_op(model, tp, ep, add_model_op, &visit);
    if (!visit.failed) qk_cli_model_status(status);
    if (status == QK_OK) status = announce(cli, model);
    qk_model_close(model);
    return status;
}

static qk_status refuse_options(const qk_cli *cli, const qk_cli_option *options, const char *reason) {
    for (; options->name; options++)
        if (qk_cli_has(cli, options->name)) return QK_CLI_USAGE("--%s %s", options->name, reason);
    return QK_OK;
}

qk_status qk_cli_list_ops(const qk_cli *cli, qk_cli_ops *ops) {
    static const qk_cli_option for_models[] = {{.name = "tp"}, {.name = "ep"}, {.name = "config-only"}, {0}};
    const char *record = qk_cli_string(cli, "ops", NULL);
    const bool has_model = cli->operand_count;
    if (!has_model) QK_TRY(refuse_options(cli, for_models, "needs a MODEL"));
    if (!has_model && !record) {
        qk_op_desc layer;
        if (!qk_cli_has(cli, "n") && !qk_cli_has(cli, "k"))
            return QK_CLI_USAGE("a MODEL, --ops or --n is required; see qkiln warm --help");
        QK_TRY(qk_cli_layer(cli, &layer));
        return qk_cli_add_op(ops, &layer);
    }
    QK_TRY(refuse_options(cli, qk_cli_weight_options, "cannot go with a MODEL or --ops, which give the layers"));
    if (!has_model)
        QK_TRY(refuse_options(cli, qk_cli_kernel_option_list, "cannot go with --ops, which are replayed as they are"));
    if (record) QK_TRY(qk_cli_add_record(record, ops));
    return has_model ? add_model(cli, ops) : QK_OK;
}
