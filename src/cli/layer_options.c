/* The options that describe a layer and its numbers of tokens. */
#include "base/integers.h"
#include "base/numbers.h"
#include "cli/arguments.h"
#include "problem/problem.h"

#include <inttypes.h>

const qk_cli_option qk_cli_weight_options[] = {
    {"n", 0, "N", "output channels"},
    {"k", 0, "K", "input channels, a multiple of 8"},
    {"weight", 0, "TYPE", "the weights' code: uint4 (default)"},
    {"group", 0, "SIZE", "weights to a scale: 32, 64, a multiple of 128, or -1 for a row (default: 128)"},
    {"zeros", 0, "ZEROS", "none, int for one in each group, or a constant (default: 8)"},
    {"scale", 0, "TYPE", "the scales: f16 or bf16 (default: as --act)"},
    {0}};

const qk_cli_option qk_cli_kernel_option_list[] = {
    {"act", 0, "TYPE", "the activations: f16 (default) or bf16"},
    {"out", 0, "TYPE", "the output: f16, bf16 or f32 (default: as --act)"},
    {"backend", 0, "LOOP", "the main loop: wgmma or mma (default: the target's fastest)"},
    {"batch-invariant", 0, NULL, "give a token the same bits whatever M is"},
    {"f16-accumulate", 0, NULL, "add short runs of products in fp16, which is faster on consumer cards"},
    {0}};

const qk_cli_option qk_cli_token_options[] = {{"m", 0, "LIST", "numbers of tokens, such as 1,16 or 1..4096"}, {0}};

static const char *const weight_types[] = {"uint4", NULL};
static const char *const half_types[] = {"f16", "bf16", NULL};
static const char *const float_types[] = {"f16", "bf16", "f32", NULL};

static qk_status read_type(const qk_cli *cli, const char *name, const char *const *choices, qk_type *type) {
    int index = -1;
    QK_TRY(qk_cli_choice(cli, name, choices, &index));
    if (index >= 0) qk_type_from_name(choices[index], type);
    return QK_OK;
}

static qk_status read_zeros(const qk_cli *cli, qk_op_desc *desc) {
    const char *text = qk_cli_string(cli, "zeros", NULL);
    int64_t zero = 0;
    if (!text) return QK_OK;
    if (strcmp(text, "none") == 0) desc->zeros = QK_ZEROS_NONE;
    else if (strcmp(text, "int") == 0) desc->zeros = QK_ZEROS_INT;
    else if (qk_cli_parse_integer(text, &zero) && zero == (int32_t)zero) desc->zero = (int32_t)zero;
    else return QK_CLI_USAGE("--zeros is '%s', but must be none, int or a constant such as 8", text);
    return QK_OK;
}

qk_status qk_cli_kernel_options(const qk_cli *cli, qk_op_desc *desc) {
    static const char *const backends[] = {"wgmma", "mma", NULL};
    int backend = -1;
    QK_TRY(read_type(cli, "act", half_types, &desc->activation));
    QK_TRY(read_type(cli, "out", float_types, &desc->output));
    QK_TRY(qk_cli_choice(cli, "backend", backends, &backend));
    if (backend >= 0) desc->backend = backend == 0 ? QK_BACKEND_WGMMA : QK_BACKEND_MMA;
    if (qk_cli_has(cli, "batch-invariant")) desc->flags |= QK_OP_BATCH_INVARIANT;
    if (qk_cli_has(cli, "f16-accumulate")) desc->flags |= QK_OP_F16_ACCUMULATE;
    return QK_OK;
}

qk_status qk_cli_layer_of_shape(const qk_cli *cli, int64_t n, int64_t k, qk_op_desc *desc) {
    *desc = qk_op_desc_for(n, k, QK_UINT4, QK_F16);
    QK_TRY(read_type(cli, "weight", weight_types, &desc->weight));
    QK_TRY(qk_cli_integer(cli, "group", QK_WHOLE_ROW, QK_MAX_EXTENT, &desc->group_size));
    QK_TRY(read_zeros(cli, desc));
    QK_TRY(read_type(cli, "scale", half_types, &desc->scale_type));
    QK_TRY(qk_cli_kernel_options(cli, desc));
    /* Checked here, so that a bad layer is bad input even where there is no GPU to make its op on. */
    qk_problem problem;
    return qk_problem_from_desc(desc, &problem);
}

static qk_status read_extent(const qk_cli *cli, const char *name, int64_t *extent) {
    const char *text = NULL;
    QK_TRY(qk_cli_required(cli, name, &text));
    return qk_cli_integer(cli, name, 1, QK_MAX_EXTENT, extent);
}

qk_status qk_cli_layer(const qk_cli *cli, qk_op_desc *desc) {
    int64_t n = 0, k = 0;
    QK_TRY(read_extent(cli, "n", &n));
    QK_TRY(read_extent(cli, "k", &k));
    return qk_cli_layer_of_shape(cli, n, k, desc);
}

static bool take_count(const char **cursor, int64_t *count) {
    const char *start = *cursor;
    for (*count = 0; **cursor >= '0' && **cursor <= '9'; ++*cursor) {
        *count = 10 * *count + (**cursor - '0');
        if (*count > QK_MAX_EXTENT) return false;
    }
    return *cursor != start;
}

static bool take_range(const char **cursor, int64_t *first, int64_t *last) {
    if (!take_count(cursor, first)) return false;
    *last = *first;
    if (strncmp(*cursor, "..", 2) != 0) return true;
    *cursor += 2;
    return take_count(cursor, last) && *last >= *first;
}

qk_status qk_cli_read_tokens(const qk_cli *cli, const char *fallback, qk_cli_tokens *tokens) {
    const char *text = qk_cli_string(cli, "m", fallback);
    const char *cursor = text;
    for (int i = 0; i < QK_CLI_MAX_RANGES; i++) {
        if (!take_range(&cursor, &tokens->ranges[i].first, &tokens->ranges[i].last) || (*cursor && *cursor != ','))
            return QK_CLI_USAGE("--m is '%s', but must list counts or rising ranges from 0 to %" PRId64
                                ", such as 1,16 or 1..4096",
                                text, QK_MAX_EXTENT);
        tokens->range_count = i + 1;
        if (!*cursor++) return QK_OK;
    }
    return QK_CLI_USAGE("--m lists more than %d counts; use ranges such as 1..4096", QK_CLI_MAX_RANGES);
}

static int64_t range_length(const qk_cli_tokens *tokens, int range) {
    return tokens->ranges[range].last - tokens->ranges[range].first + 1;
}

int64_t qk_cli_tokens_count(const qk_cli_tokens *tokens) {
    int64_t count = 0;
    for (int i = 0; i < tokens->range_count; i++) count += range_length(tokens, i);
    return count;
}

int64_t qk_cli_tokens_at(const qk_cli_tokens *tokens, int64_t index) {
    int range = 0;
    while (index >= range_length(tokens, range)) index -= range_length(tokens, range++);
    return tokens->ranges[range].first + index;
}

int64_t qk_cli_tokens_max(const qk_cli_tokens *tokens) {
    int64_t most = 0;
    for (int i = 0; i < tokens->range_count; i++) most = qk_max(most, tokens->ranges[i].last);
    return most;
}
