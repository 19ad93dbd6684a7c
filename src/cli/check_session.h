/* What check, bench, tune and demo share. */
#ifndef QK_CLI_CHECK_SESSION_H
#define QK_CLI_CHECK_SESSION_H

#include "cli/cli.h"
#include "harness/bench.h"
#include "harness/formats.h"

typedef struct qk_session {
    qk_gpu gpu;
    qk_context *context;
} qk_session;

/* Close it after a failure too. */
qk_status qk_session_open(const qk_cli *cli, qk_session *session);
/* The same, but it refuses a simulator. */
qk_status qk_session_open_for_timing(const qk_cli *cli, qk_session *session);
void qk_session_close(qk_session *session);
/* Prints the card and its target on a line, and says so if it is simulated. */
void qk_session_print_card(const qk_session *session);
/* A JSON object with the same facts, for a command to add to. */
json_t *qk_session_json(const qk_session *session);

// clang-format off
#define QK_LAYOUT_OPTION                                                                                               \
    {"layout", 0, "NAME", "the checkpoint's: plain, gptq, awq, rows, bitsandbytes, gguf and others"}
// clang-format on

/* From --layout. Else the usual one of a format that --weight names, or `fallback`, if it can hold the layer; else
 * QK_LAYOUT_ROWS. */
qk_status qk_read_layout(const qk_cli *cli, const qk_op_desc *desc, qk_layout fallback, qk_layout *layout);

/* The layers and the numbers of tokens that a command is to time. */
typedef struct qk_workload {
    const char *suite; /* NULL for a single layer */
    qk_op_desc layers[QK_MODEL_LAYERS];
    qk_layout layout;
    int layer_count;
    qk_cli_tokens tokens;
} qk_workload;

/* The options that it reads beside QK_CLI_LAYER. */
// clang-format off
#define QK_WORKLOAD_OPTIONS                                                                                            \
    {"suite", 0, "NAME", "layers in place of --n and --k: llama3-8b, llama3-70b, or moe for experts"},                         \
    QK_LAYOUT_OPTION,                                                                                                  \
    {"no-overlap", 0, NULL, "start each launch only when the last has ended"}
// clang-format on

qk_status qk_workload_read(const qk_cli *cli, qk_workload *workload);
/* qk_cli_read_tokens, but it refuses 0. */
qk_status qk_read_timed_tokens(const qk_cli *cli, const char *fallback, qk_cli_tokens *tokens);

/* Makes an op, a random layer and a bench for each of the workload's layers in turn, and hands it to `visit`. */
typedef qk_status (*qk_bench_visitor)(void *user, qk_bench *bench);
qk_status qk_workload_each(const qk_cli *cli, const qk_session *session, const qk_workload *workload, int64_t max_m,
                           qk_bench_visitor visit, void *user);

/* Times as JSON, with null for NaN: one, those of an M, and with the shape and the plan that gave them. */
json_t *qk_json_time(double microseconds);
json_t *qk_bench_times_json(int64_t m, const qk_bench_times *times);
json_t *qk_bench_row(const qk_op *op, int64_t m, const qk_bench_times *times);

#endif
