/* The frame of the qkiln tool. A command describes itself, and the frame parses its arguments, prints its help and
 * turns its status into a message and an exit code. */
#ifndef QK_CLI_CLI_H
#define QK_CLI_CLI_H

#include "base/log.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

/* ---- Describing a command ---- */

typedef struct qk_cli_option {
    const char *name;  /* "layer" for --layer; NULL ends a list */
    char letter;       /* 'o' for -o, or 0 */
    const char *value; /* what help calls its value, such as "FILE"; NULL for a flag */
    const char *help;
} qk_cli_option;

/* Sets of shared options. Every command also takes --cache, --json and --help. */
enum {
    QK_CLI_WEIGHTS = 1, /* what a checkpoint would tell: --n --k --weight --group --zeros --scale */
    QK_CLI_KERNEL = 2,  /* what it would not: --act --out --backend --batch-invariant --f16-accumulate */
    QK_CLI_TOKENS = 4,  /* --m --top-k */
    QK_CLI_LAYER = QK_CLI_WEIGHTS | QK_CLI_KERNEL | QK_CLI_TOKENS
};

typedef struct qk_cli qk_cli;

typedef struct qk_cli_command {
    const char *name;
    const char *summary;          /* a few words for the list of commands */
    const char *usage;            /* what follows "qkiln NAME"; a line for each form */
    const char *description;      /* lines of at most 100 columns, with no last newline; or NULL */
    const char *examples;         /* a whole command line on each line */
    const qk_cli_option *options; /* its own, or NULL */
    unsigned shared;              /* QK_CLI_* */
    int min_operands, max_operands;
    /* The frame prints qk_last_error() for a failure. Exit codes: 3 for no driver or device; 2 for a wrong call or a
     * bad or missing file; else 1. */
    qk_status (*run)(qk_cli *cli);
} qk_cli_command;

extern const qk_cli_command qk_cli_bench, qk_cli_cache, qk_cli_check, qk_cli_demo, qk_cli_dequant, qk_cli_doctor,
    qk_cli_inspect, qk_cli_run, qk_cli_source, qk_cli_tune, qk_cli_warm;

/* ---- One call of a command ---- */

enum { QK_CLI_MAX_OPTIONS = 48 };

struct qk_cli {
    const qk_cli_command *command;
    char **operands; /* the arguments that are not options */
    int operand_count;
    bool json;   /* --json: standard output gets one JSON object and nothing else */
    bool failed; /* a command sets it, and returns QK_OK, to exit with 1 once it has reported its failures itself */

    const qk_cli_option *options[QK_CLI_MAX_OPTIONS];
    const char *values[QK_CLI_MAX_OPTIONS];
    int option_count;
};

/* A mistake on the command line: exit code 2. */
#define QK_CLI_USAGE(...) QK_FAIL(QK_ERR_ENUM, __VA_ARGS__)

/* Options go by their long name, without dashes. The last one given counts. */
bool qk_cli_has(const qk_cli *cli, const char *name);
const char *qk_cli_string(const qk_cli *cli, const char *name, const char *fallback);
/* Fails if the option was not given. */
qk_status qk_cli_required(const qk_cli *cli, const char *name, const char **value);
/* Leaves *value alone if the option was not given. */
qk_status qk_cli_integer(const qk_cli *cli, const char *name, int64_t least, int64_t most, int64_t *value);
/* The index of the option's value in `choices`, which ends with NULL. Leaves *index alone if it was not given. */
qk_status qk_cli_choice(const qk_cli *cli, const char *name, const char *const *choices, int *index);
/* False unless all of `text` is a decimal integer that fits. */
bool qk_cli_parse_integer(const char *text, int64_t *value);

/* ---- The shared options ---- */

/* --cache, and a log that prints warnings on standard error, or more if QKILN_LOG asks. */
qk_context_desc qk_cli_context_desc(const qk_cli *cli);
/* A context from that description, for a target such as "sm_80", or for the current GPU if `arch` is NULL. */
qk_status qk_cli_create_context(const qk_cli *cli, const char *arch, qk_context **context);
/* The same log, for code that makes no context. */
qk_logger qk_cli_logger(void);

/* From the QK_CLI_WEIGHTS and QK_CLI_KERNEL options, of which --n and --k are required. */
qk_status qk_cli_layer(const qk_cli *cli, qk_op_desc *desc);
/* The same for a shape from elsewhere, such as a suite. */
qk_status qk_cli_layer_of_shape(const qk_cli *cli, int64_t n, int64_t k, qk_op_desc *desc);
/* Applies the QK_CLI_KERNEL options that were given. */
qk_status qk_cli_kernel_options(const qk_cli *cli, qk_op_desc *desc);

enum { QK_CLI_MAX_RANGES = 64 };

/* Numbers of tokens, in the order given. "1,16..32" is {1, 1} and {16, 32}. */
typedef struct qk_cli_tokens {
    struct {
        int64_t first, last;
    } ranges[QK_CLI_MAX_RANGES];
    int range_count;
} qk_cli_tokens;

/* From --m, else from `fallback` in the same form. Each M is from 0 to QK_MAX_EXTENT. */
qk_status qk_cli_read_tokens(const qk_cli *cli, const char *fallback, qk_cli_tokens *tokens);
int64_t qk_cli_tokens_count(const qk_cli_tokens *tokens);
/* The M at an index below the count. */
int64_t qk_cli_tokens_at(const qk_cli_tokens *tokens, int64_t index);
int64_t qk_cli_tokens_max(const qk_cli_tokens *tokens);

/* ---- Output ---- */

/* Prints a result on standard output and releases it. NULL, as from a failed json_pack, is an error. */
qk_status qk_cli_print_json(json_t *result);
/* A JSON string from bytes that need not be UTF-8, such as a path; null for NULL. */
json_t *qk_cli_json_string(const char *text);
/* Prints a name from a file, with control characters and invalid UTF-8 escaped. */
void qk_cli_print_name(FILE *stream, const char *name);
/* A line of progress on standard error. */
QK_PRINTF(1, 2) void qk_cli_progress(const char *format, ...);

#endif
