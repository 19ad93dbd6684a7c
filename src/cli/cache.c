#include "cache/files.h"
#include "cache/maintenance.h"
#include "cache/settings.h"
#include "cli/cli.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* One run of the command. */
typedef struct cache_call {
    qk_cli *cli;
    const char *path;
    int64_t max_bytes;
    bool list_intact_rows;
    bool missing;
    json_t *kernels, *tuning; /* the rows shown, under --json */
    bool out_of_memory;
    qk_cache_report report;
} cache_call;

static double mebibytes(int64_t bytes) { return (double)bytes / (1 << 20); }

static void print_names(const char *first, const char *second) {
    qk_cli_print_name(stdout, first);
    fputs("  ", stdout);
    qk_cli_print_name(stdout, second);
}

static void append_row(cache_call *call, json_t *rows, json_t *row) {
    if (json_array_append_new(rows, row) != 0) call->out_of_memory = true;
}

static void show_kernel(void *user, const qk_kernel_row *row, bool intact) {
    cache_call *call = user;
    if (intact && !call->list_intact_rows) return;
    char key[2 * sizeof row->key.bytes + 1];
    for (size_t i = 0; i < sizeof row->key.bytes; i++) snprintf(key + 2 * i, 3, "%02x", row->key.bytes[i]);
    if (call->cli->json) {
        append_row(call, call->kernels,
                   json_pack("{ss so so sI sI sI sb}", "key", key, "name", qk_cli_json_string(row->name), "arch",
                             qk_cli_json_string(row->target), "compiler", (json_int_t)row->compiler_version, "bytes",
                             (json_int_t)row->size, "used", (json_int_t)(row->used / 1000000), "intact", intact));
        return;
    }
    printf("%-6s  %s  NVRTC %" PRId64 ".%" PRId64 "  %7zu bytes  ", intact ? "kernel" : "BAD", key,
           row->compiler_version / 1000, row->compiler_version % 1000 / 10, row->size);
    print_names(row->target, row->name);
    putchar('\n');
}

static void show_tuning(void *user, const qk_tuning_row *row, bool intact) {
    cache_call *call = user;
    if (intact && !call->list_intact_rows) return;
    if (call->cli->json) {
        json_t *time = isfinite(row->microseconds) ? json_real(row->microseconds) : json_null();
        append_row(call, call->tuning,
                   json_pack("{so so sI so so sb}", "card", qk_cli_json_string(row->card), "problem",
                             qk_cli_json_string(row->problem), "m", (json_int_t)row->m, "plan",
                             qk_cli_json_string(row->plan), "us", time, "intact", intact));
        return;
    }
    printf("%-6s  ", intact ? "tuning" : "BAD");
    print_names(row->card, row->problem);
    printf("  M=%" PRId64 "  %.2f us  ", row->m, row->microseconds);
    qk_cli_print_name(stdout, row->plan);
    putchar('\n');
}

/* A cache that nothing has been stored in yet is empty, not wrong. */
static qk_status allow_missing(cache_call *call, qk_status status) {
    call->missing = status == QK_ERR_NOT_FOUND;
    if (call->missing) qk_cli_progress("%s", qk_last_error());
    return call->missing ? QK_OK : status;
}

static qk_status show_rows(cache_call *call) {
    const qk_cache_visitor visitor = {show_kernel, show_tuning, call};
    return allow_missing(call, qk_cache_verify(call->path, &visitor, &call->report));
}

static qk_status list(cache_call *call) {
    call->list_intact_rows = true;
    return show_rows(call);
}

static qk_status verify(cache_call *call) {
    const qk_status status = show_rows(call);
    /* A damaged header cannot be told from a foreign file, and is a finding like any other damage. */
    if (status == QK_ERR_MALFORMED) {
        snprintf(call->report.damage, sizeof call->report.damage, "%s", qk_last_error());
        call->report.bad = 1;
    }
    call->cli->failed = call->report.bad > 0;
    return status == QK_ERR_MALFORMED ? QK_OK : status;
}

static qk_status prune(cache_call *call) {
    return allow_missing(call, qk_cache_prune(call->path, call->max_bytes, &call->report));
}

static qk_status untune(cache_call *call) { return allow_missing(call, qk_cache_untune(call->path, &call->report)); }

static qk_status merge_one(cache_call *call, const char *operand) {
    char *from = NULL;
    qk_cache_report report;
    QK_TRY(qk_path_resolve(operand, strlen(operand), "", &from));
    const qk_status status = qk_cache_merge(call->path, from, &report);
    free(from);
    QK_TRY(status);
    if (report.bad > 0) qk_cli_progress("%s is damaged: only its intact rows were copied", operand);
    report.added += call->report.added;
    report.bad += call->report.bad;
    if (call->report.damage[0]) memcpy(report.damage, call->report.damage, sizeof report.damage);
    call->report = report;
    return QK_OK;
}

static qk_status merge(cache_call *call) {
    for (int i = 1; i < call->cli->operand_count; i++) QK_TRY(merge_one(call, call->cli->operands[i]));
    if (call->report.bytes > call->max_bytes)
        qk_cli_progress("the kernels now exceed the cap of %.0f MiB, so the next store evicts some: raise "
                        "QKILN_CACHE_MAX_MB, or use the file through QKILN_CACHE_READONLY",
                        mebibytes(call->max_bytes));
    call->cli->failed = call->report.bad > 0;
    return QK_OK;
}

static qk_status print_summary(const cache_call *call) {
    const qk_cache_report *report = &call->report;
    if (call->out_of_memory) return QK_FAIL_MEMORY();
    if (call->cli->json)
        return qk_cli_print_json(json_pack(
            "{so sb sI sI sI sI sI sI sI so sO sO}", "path", qk_cli_json_string(call->path), "exists", !call->missing,
            "entries", (json_int_t)report->entries, "tuning_entries", (json_int_t)report->tuning_entries, "bytes",
            (json_int_t)report->bytes, "bad", (json_int_t)report->bad, "added", (json_int_t)report->added, "removed",
            (json_int_t)report->removed, "tuning_removed", (json_int_t)report->tuning_removed, "damage",
            qk_cli_json_string(report->damage[0] ? report->damage : NULL), "kernels", call->kernels, "tuning",
            call->tuning));
    if (report->damage[0]) {
        qk_cli_print_name(stdout, report->damage);
        putchar('\n');
    }
    qk_cli_print_name(stdout, call->path);
    printf(": %" PRId64 " kernels (%.1f MiB), %" PRId64 " tuning rows; %" PRId64 " bad found", report->entries,
           mebibytes(report->bytes), report->tuning_entries, report->bad);
    if (report->added) printf(", %" PRId64 " kernels added", report->added);
    if (report->removed) printf(", %" PRId64 " kernels removed", report->removed);
    if (report->tuning_removed) printf(", %" PRId64 " tuning rows removed", report->tuning_removed);
    putchar('\n');
    return QK_OK;
}

typedef qk_status (*cache_action)(cache_call *call);

static qk_status choose_action(const qk_cli *cli, cache_action *action) {
    static const struct {
        const char *name;
        cache_action run;
    } actions[] = {{"list", list}, {"verify", verify}, {"prune", prune}, {"merge", merge}, {"untune", untune}};
    const char *name = cli->operands[0];
    for (size_t i = 0; i < QK_COUNT_OF(actions); i++)
        if (strcmp(name, actions[i].name) == 0) *action = actions[i].run;
    if (!*action) return QK_CLI_USAGE("unknown action \"%s\": use list, verify, prune, merge or untune", name);
    if (*action == merge && cli->operand_count == 1) return QK_CLI_USAGE("merge needs a file to copy from");
    if (*action != merge && cli->operand_count > 1)
        return QK_CLI_USAGE("unexpected \"%s\": %s takes its file from --cache", cli->operands[1], name);
    if (*action != prune && qk_cli_has(cli, "max-mb")) return QK_CLI_USAGE("--max-mb is for prune, not %s", name);
    return QK_OK;
}

static qk_status run_action(qk_cli *cli, cache_action action, const qk_cache_settings *settings) {
    if (!settings->path) return QK_CLI_USAGE("there is no cache file: name one with --cache or QKILN_CACHE");
    cache_call call = {.cli = cli,
                       .path = settings->path,
                       .max_bytes = settings->max_bytes,
                       .kernels = json_array(),
                       .tuning = json_array()};
    qk_status status = action(&call);
    if (status == QK_OK) status = print_summary(&call);
    json_decref(call.kernels);
    json_decref(call.tuning);
    return status;
}

static qk_status run(qk_cli *cli) {
    cache_action action = NULL;
    QK_TRY(choose_action(cli, &action));
    qk_cache_config config = {.path = qk_cli_string(cli, "cache", NULL), .readonly_paths = "", .max_bytes = QK_AUTO};
    const char *cap = qk_cli_string(cli, "max-mb", NULL);
    if (cap) QK_TRY(qk_cache_parse_megabytes("--max-mb", cap, &config.max_bytes));
    qk_cache_settings settings;
    qk_status status = qk_cache_settings_read(&config, &settings);
    if (status == QK_OK) status = run_action(cli, action, &settings);
    qk_cache_settings_free(&settings);
    return status;
}

const qk_cli_command qk_cli_cache = {
    .name = "cache",
    .summary = "look after cache files",
    .usage = "list\nverify\nprune [--max-mb N]\nmerge FILE...\nuntune",
    .description = "list    shows every kernel and tuning row.\n"
                   "verify  checks the file and every checksum, shows the bad rows, and exits with 1 if any is bad.\n"
                   "prune   drops bad rows, evicts the least recently used kernels down to the cap, and compacts.\n"
                   "merge   copies the intact rows of other files into the cache; exits with 1 if it met bad ones.\n"
                   "untune  drops every tuning row, so that ops choose their own plans again, and keeps the kernels.",
    .examples = "qkiln cache list\n"
                "qkiln cache prune --max-mb 200\n"
                "qkiln cache merge a100.db h100.db --cache all.db",
    .options = (const qk_cli_option[]){{"max-mb", 0, "N", "prune to N MiB (default: QKILN_CACHE_MAX_MB, else 1024)"},
                                       {NULL, 0, NULL, NULL}},
    .min_operands = 1,
    .max_operands = INT32_MAX,
    .run = run,
};
