#include "cli/arguments.h"

#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

static const qk_cli_option common_options[] = {
    {"cache", 0, "FILE", "the kernel cache (default: QKILN_CACHE, else the XDG cache folder)"},
    {"json", 0, NULL, "print the result as one JSON object"},
    {"help", 'h', NULL, "print this help"},
    {0}};

static void accept_options(qk_cli *cli, const qk_cli_option *options) {
    for (; options && options->name && cli->option_count < QK_CLI_MAX_OPTIONS; options++)
        cli->options[cli->option_count++] = options;
}

static int find_name(const qk_cli *cli, const char *name, size_t length) {
    for (int i = 0; i < cli->option_count; i++)
        if (strlen(cli->options[i]->name) == length && memcmp(cli->options[i]->name, name, length) == 0) return i;
    return -1;
}

/* The option that "--name", "--name=value", "-x" or "-xvalue" names, or -1. */
static int find_argument(const qk_cli *cli, const char *argument, const char **attached) {
    if (argument[1] == '-') {
        const char *equals = strchr(argument, '=');
        *attached = equals ? equals + 1 : NULL;
        return find_name(cli, argument + 2, strcspn(argument + 2, "="));
    }
    *attached = argument[2] ? argument + 2 : NULL;
    for (int i = 0; i < cli->option_count; i++)
        if (cli->options[i]->letter == argument[1]) return i;
    return -1;
}

/* Reads the option at *at, and moves on to its value if that is the next argument. */
static qk_status read_option(qk_cli *cli, int count, char **arguments, int *at) {
    const char *value = NULL;
    const int index = find_argument(cli, arguments[*at], &value);
    if (index < 0) return QK_CLI_USAGE("unknown option %s; see qkiln %s --help", arguments[*at], cli->command->name);
    const qk_cli_option *option = cli->options[index];
    if (!option->value && value) return QK_CLI_USAGE("--%s takes no value, but got '%s'", option->name, value);
    if (option->value && !value) {
        if (*at + 1 == count || strncmp(arguments[*at + 1], "--", 2) == 0)
            return QK_CLI_USAGE("--%s needs a value: %s", option->name, option->value);
        value = arguments[++*at];
    }
    cli->values[index] = value ? value : "";
    return QK_OK;
}

static qk_status check_operands(const qk_cli *cli) {
    const qk_cli_command *command = cli->command;
    if (cli->operand_count > command->max_operands)
        return QK_CLI_USAGE("unexpected argument '%s'; see qkiln %s --help", cli->operands[command->max_operands],
                            command->name);
    if (cli->operand_count < command->min_operands)
        return QK_CLI_USAGE("an argument is missing, as in: qkiln %s %.*s", command->name,
                            (int)strcspn(command->usage, "\n"), command->usage);
    return QK_OK;
}

qk_status qk_cli_parse(const qk_cli_command *command, int count, char **arguments, qk_cli *cli) {
    *cli = (qk_cli){.command = command, .operands = arguments};
    accept_options(cli, command->options);
    if (command->shared & QK_CLI_WEIGHTS) accept_options(cli, qk_cli_weight_options);
    if (command->shared & QK_CLI_KERNEL) accept_options(cli, qk_cli_kernel_option_list);
    if (command->shared & QK_CLI_TOKENS) accept_options(cli, qk_cli_token_options);
    accept_options(cli, common_options);

    bool only_operands = false;
    for (int at = 0; at < count; at++) {
        char *argument = arguments[at];
        if (only_operands || argument[0] != '-' || !argument[1]) arguments[cli->operand_count++] = argument;
        else if (strcmp(argument, "--") == 0) only_operands = true;
        else QK_TRY(read_option(cli, count, arguments, &at));
    }
    cli->json = qk_cli_has(cli, "json");
    return qk_cli_has(cli, "help") ? QK_OK : check_operands(cli);
}

const char *qk_cli_string(const qk_cli *cli, const char *name, const char *fallback) {
    const int index = find_name(cli, name, strlen(name));
    return index >= 0 && cli->values[index] ? cli->values[index] : fallback;
}

bool qk_cli_has(const qk_cli *cli, const char *name) { return qk_cli_string(cli, name, NULL) != NULL; }

qk_status qk_cli_required(const qk_cli *cli, const char *name, const char **value) {
    *value = qk_cli_string(cli, name, NULL);
    return *value ? QK_OK : QK_CLI_USAGE("--%s is required; see qkiln %s --help", name, cli->command->name);
}

bool qk_cli_parse_integer(const char *text, int64_t *value) {
    const char *digits = text + (*text == '-');
    if (!*digits || digits[strspn(digits, "0123456789")]) return false;
    errno = 0;
    *value = strtoll(text, NULL, 10);
    return errno == 0;
}

qk_status qk_cli_integer(const qk_cli *cli, const char *name, int64_t least, int64_t most, int64_t *value) {
    const char *text = qk_cli_string(cli, name, NULL);
    int64_t parsed = 0;
    if (!text) return QK_OK;
    if (!qk_cli_parse_integer(text, &parsed) || parsed < least || parsed > most)
        return QK_CLI_USAGE("--%s is '%s', but must be an integer from %" PRId64 " to %" PRId64, name, text, least,
                            most);
    *value = parsed;
    return QK_OK;
}

qk_status qk_cli_choice(const qk_cli *cli, const char *name, const char *const *choices, int *index) {
    const char *text = qk_cli_string(cli, name, NULL);
    if (!text) return QK_OK;
    for (int i = 0; choices[i]; i++) {
        if (strcmp(text, choices[i]) != 0) continue;
        *index = i;
        return QK_OK;
    }
    qk_set_error("--%s is '%s', but must be %s", name, text, choices[0]);
    for (int i = 1; choices[i]; i++) qk_set_error("%s%s %s", qk_last_error(), choices[i + 1] ? "," : " or", choices[i]);
    return QK_ERR_ENUM;
}

qk_logger qk_cli_logger(void) {
    const char *level = qk_environment("QKILN_LOG");
    qk_logger logger = {.write = qk_log_to_stderr, .level = QK_LOG_WARNING};
    if (level && strcmp(level, "info") == 0) logger.level = QK_LOG_INFO;
    if (level && strcmp(level, "debug") == 0) logger.level = QK_LOG_DEBUG;
    return logger;
}

qk_context_desc qk_cli_context_desc(const qk_cli *cli) {
    const qk_logger logger = qk_cli_logger();
    qk_context_desc desc = qk_context_desc_default();
    desc.cache_path = qk_cli_string(cli, "cache", NULL);
    desc.log = logger.write;
    desc.log_level = logger.level;
    return desc;
}

qk_status qk_cli_create_context(const qk_cli *cli, const char *arch, qk_context **context) {
    qk_context_desc desc = qk_cli_context_desc(cli);
    desc.target = arch;
    const qk_status status = qk_context_create(&desc, context);
    /* No GPU was asked for, so a target that is too old is bad input. */
    if (arch && status == QK_ERR_NO_DEVICE) return QK_ERR_UNSUPPORTED;
    return status;
}
