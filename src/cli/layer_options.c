/* The options that describe a layer and its numbers of tokens. */
#include "base/integers.h"
#include "base/numbers.h"
#include "cli/arguments.h"
#include "harness/formats.h"
#include "qkiln_experts.h"

#include <inttypes.h>

const qk_cli_option qk_cli_weight_options[] = {
    {"n", 0, "N", "output channels"},
    {"k", 0, "K", "input channels, a multiple of 8"},
    {"weight", 0, "TYPE", "a code such as uint4 (default), int8, e4m3 or lut3, or a format such as nvfp4 or q4_k"},
    {"group", 0, "SIZE", "weights to a scale: 16, 32, 64, a multiple of 128, or -1 for a row (default: 128)"},
    {"group-channels", 0, "ROWS", "rows that share a scale, or -1 for all (default: 1)"},
    {"zeros", 0, "ZEROS", "none, int, float, offset (or rescale) or a constant (default: half an unsigned range)"},
    {"scale", 0, "TYPE", "f16, bf16, f32, e4m3, e8m0, none, or a two-level type (default: as --act)"},
    {"global", 0, "PARTS", "parts along N that each have an fp32 scale (default: 0)"},
    {"act-order", 0, NULL, "a g_idx gives each input channel's group"},
    {"group-count", 0, "COUNT", "the groups that g_idx may name, for a shard of K"},
    {"pair-table", 0, NULL, "the table gives two weights for two codes"},
    {"experts", 0, "COUNT", "a mixture of this many matrices of the shape"},
    {0}};

const qk_cli_option qk_cli_kernel_option_list[] = {
    {"act", 0, "TYPE", "the activations: f16 (default), bf16, int8 or e4m3"},
    {"x-scales", 0, "KIND", "scales of 8-bit activations: none, tensor, token (default) or block"},
    {"out", 0, "TYPE", "the output: f16, bf16, f32 or int32 (default: as --act, or f16)"},
    {"bias", 0, "TYPE", "the type of a bias: f16, bf16 or f32 (default: as --act, or f16)"},
    {"gate", 0, "GATE", "gate rows and then up rows: none (default), silu, gelu, gelu-tanh or clamped"},
    {"gate-interleaved", 0, NULL, "gate and up rows alternate"},
    {"backend", 0, "LOOP", "the main loop: wgmma or mma (default: the target's fastest at each M)"},
    {"batch-invariant", 0, NULL, "give a token the same bits whatever M is"},
    {"f16-accumulate", 0, NULL, "add short runs of products in fp16, which is faster on consumer cards"},
    {0}};

const qk_cli_option qk_cli_token_options[] = {
    {"m", 0, "LIST", "numbers of tokens, such as 1,16 or 1..4096"},
    {"top-k", 0, "COUNT", "where there are experts, how many each token chooses"},
    {0}};

static const char *const activation_types[] = {"f16", "bf16", "int8", "e4m3", NULL};
static const char *const output_types[] = {"int32", "f16", "bf16", "f32", NULL};
static const char *const float_types[] = {"f16", "bf16", "f32", NULL};
static const char *const scale_types[] = {"f16",   "bf16",  "f32",  "e4m3", "e8m0", "none",
                                          "uint4", "uint6", "int6", "int8", "lut8", NULL};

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
    else if (strcmp(text, "float") == 0) desc->zeros = QK_ZEROS_FLOAT;
    else if (strcmp(text, "offset") == 0 || strcmp(text, "rescale") == 0) desc->zeros = QK_ZEROS_OFFSET;
    else if (qk_cli_parse_integer(text, &zero) && zero == (int32_t)zero) desc->zeros = QK_ZEROS_CONSTANT;
    else return QK_CLI_USAGE("--zeros is '%s', but must be none, int, float, offset or a constant such as 8", text);
    desc->zero = (int32_t)zero;
    return QK_OK;
}

static qk_status read_weight(const qk_cli *cli, int64_t n, int64_t k, qk_op_desc *desc) {
    const char *name = qk_cli_string(cli, "weight", "uint4");
    const qk_format *format = qk_find_format(qk_named_formats, name);
    qk_type type = QK_TYPE_DEFAULT;
    if (format || qk_type_from_name(name, &type)) {
        *desc = format ? qk_format_desc(format, n, k) : qk_op_desc_for(n, k, type, QK_F16);
        return QK_OK;
    }
    qk_set_error("--weight is '%s', but must be uint1 to uint8, int1 to int8, ternary, e4m3, e5m2, e2m3, e3m2, e2m1, "
                 "lut1 to lut4, lut8, nf4, iq4_nl",
                 name);
    for (format = qk_named_formats; format->name; format++)
        qk_set_error("%s%s %s", qk_last_error(), format[1].name ? "," : " or", format->name);
    return QK_ERR_ENUM;
}

static void read_flag(const qk_cli *cli, const char *name, uint64_t flag, qk_op_desc *desc) {
    if (qk_cli_has(cli, name)) desc->flags |= flag;
}

qk_status qk_cli_kernel_options(const qk_cli *cli, qk_op_desc *desc) {
    static const char *const backends[] = {"wgmma", "mma", NULL};
    QK_TRY(read_type(cli, "act", activation_types, &desc->activation));
    QK_TRY(read_type(cli, "out", output_types, &desc->output));
    QK_TRY(read_type(cli, "bias", float_types, &desc->bias_type));
    int backend = -1, gate = (int)desc->gate, x_scales = (int)desc->x_scales;
    if (qk_cli_has(cli, "act"))
        x_scales = qk_has_8_bit_x(desc) && desc->output != QK_INT32 ? QK_X_SCALES_TOKEN : QK_X_SCALES_NONE;
    QK_TRY(qk_cli_choice(cli, "x-scales", qk_x_scales_names, &x_scales));
    QK_TRY(qk_cli_choice(cli, "gate", qk_gate_names, &gate));
    QK_TRY(qk_cli_choice(cli, "backend", backends, &backend));
    desc->x_scales = (qk_x_scales)x_scales;
    desc->gate = (qk_gate)gate;
    if (backend >= 0) desc->backend = backend == 0 ? QK_BACKEND_WGMMA : QK_BACKEND_MMA;
    read_flag(cli, "gate-interleaved", QK_OP_GATE_INTERLEAVED, desc);
    read_flag(cli, "batch-invariant", QK_OP_BATCH_INVARIANT, desc);
    read_flag(cli, "f16-accumulate", QK_OP_F16_ACCUMULATE, desc);
    return QK_OK;
}

qk_status qk_cli_layer_of_shape(const qk_cli *cli, int64_t n, int64_t k, qk_op_desc *desc) {
    QK_TRY(read_weight(cli, n, k, desc));
    QK_TRY(qk_cli_kernel_options(cli, desc));
    if (desc->output == QK_INT32 && desc->scale_type == QK_TYPE_DEFAULT) desc->scale_type = QK_TYPE_NONE;
    QK_TRY(qk_cli_integer(cli, "group", QK_WHOLE_ROW, QK_MAX_EXTENT, &desc->group_size));
    QK_TRY(qk_cli_integer(cli, "group-channels", QK_ALL_CHANNELS, QK_MAX_EXTENT, &desc->group_channels));
    QK_TRY(qk_cli_integer(cli, "group-count", 1, QK_MAX_EXTENT, &desc->group_count));
    QK_TRY(qk_cli_integer(cli, "global", 0, QK_MAX_GLOBAL_SCALES, &desc->global_scales));
    QK_TRY(qk_cli_integer(cli, "experts", 1, QK_MAX_EXPERTS, &desc->experts));
    QK_TRY(read_zeros(cli, desc));
    QK_TRY(read_type(cli, "scale", scale_types, &desc->scale_type));
    read_flag(cli, "act-order", QK_OP_ACT_ORDER, desc);
    read_flag(cli, "pair-table", QK_OP_PAIR_TABLE, desc);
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
    if (qk_cli_has(cli, "top-k") && !qk_cli_has(cli, "experts")) return QK_CLI_USAGE("--top-k needs --experts");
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
