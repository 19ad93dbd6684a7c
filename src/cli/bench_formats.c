/* qkiln bench --suite formats: a line for each family, summed over the layers of Llama-3-8B. */
#include "cli/bench_formats.h"

#include "base/clock.h"
#include "harness/batch.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>

enum { MOST_TOKEN_COUNTS = 8 };

typedef struct survey {
    qk_cli *cli;
    qk_session session;
    qk_cli_tokens tokens;
    int token_count;
    qk_cublas *cublas;
    qk_dense dense[QK_MODEL_LAYERS];
    json_t *families;
} survey;

typedef struct family_result {
    const qk_format *format;
    qk_bench_times sums[MOST_TOKEN_COUNTS]; /* NaN where a check failed */
    double worst_size;                      /* packed bytes over the checkpoint's, in the layer where that is highest */
    json_t *rows;
    qk_verdict verdict;
} family_result;

/* Takes the next of a list of patterns, and moves *list to NULL after the last. */
static void next_pattern(const char **list, char *pattern, size_t size) {
    const size_t length = strcspn(*list, ",");
    snprintf(pattern, size, "%.*s", (int)length, *list);
    *list = (*list)[length] ? *list + length + 1 : NULL;
}

static bool matches(const char *list, const qk_format *family) {
    char pattern[64];
    while (list) {
        next_pattern(&list, pattern, sizeof pattern);
        if (fnmatch(pattern, family->name, 0) == 0) return true;
    }
    return false;
}

static bool is_picked(const survey *run, int index) {
    return matches(qk_cli_string(run->cli, "families", "*"), qk_family(index));
}

static qk_status check_patterns(const char *list) {
    char pattern[64];
    while (list) {
        next_pattern(&list, pattern, sizeof pattern);
        int index = 0;
        while (qk_family(index) && !matches(pattern, qk_family(index))) index++;
        if (qk_family(index)) continue;
        qk_set_error("--families has '%s', which matches none of", pattern);
        for (index = 0; qk_family(index); index++) qk_set_error("%s %s", qk_last_error(), qk_family(index)->name);
        return QK_ERR_ENUM;
    }
    return QK_OK;
}

static qk_status read_options(survey *run) {
    for (const qk_cli_option *option = qk_cli_weight_options; option->name; option++)
        if (qk_cli_has(run->cli, option->name))
            return QK_CLI_USAGE("--suite formats brings its own layers: leave out --%s", option->name);
    if (qk_cli_has(run->cli, "layout"))
        return QK_CLI_USAGE("--suite formats brings its own layers: leave out --layout");
    QK_TRY(qk_read_timed_tokens(run->cli, "1,16,1024", &run->tokens));
    if (qk_cli_tokens_count(&run->tokens) > MOST_TOKEN_COUNTS)
        return QK_CLI_USAGE("--suite formats has room for %d values of --m", MOST_TOKEN_COUNTS);
    run->token_count = (int)qk_cli_tokens_count(&run->tokens);
    QK_TRY(qk_cli_kernel_options(run->cli, &(qk_op_desc){0}));
    return check_patterns(qk_cli_string(run->cli, "families", NULL));
}

/* --act is for the families that have no 8-bit activations of their own. */
static qk_status create_op(const survey *run, const qk_format *format, int layer, qk_op **op) {
    qk_op_desc desc = qk_format_desc(format, qk_llama3_8b[layer][0], qk_llama3_8b[layer][1]);
    QK_TRY(qk_cli_kernel_options(run->cli, &desc));
    if (format->activation) {
        desc.activation = format->activation;
        desc.x_scales = format->x_scales;
    }
    return qk_op_create(run->session.context, &desc, op);
}

/* An op that is refused is reported in its family's turn. */
static void compile_families(const survey *run) {
    const double start = qk_seconds();
    qk_batch batch = {0};
    for (int i = 0; qk_family(i / QK_MODEL_LAYERS); i++) {
        qk_op *op = NULL;
        if (!is_picked(run, i / QK_MODEL_LAYERS) ||
            create_op(run, qk_family(i / QK_MODEL_LAYERS), i % QK_MODEL_LAYERS, &op) != QK_OK)
            continue;
        qk_batch_add_packing(&batch, op, false);
        for (int t = 0; t < run->token_count; t++) {
            const qk_plan plan = qk_op_plan(op, qk_cli_tokens_at(&run->tokens, t));
            qk_batch_add_plan(&batch, op, &plan);
        }
        qk_op_destroy(op);
    }
    const int count = batch.count;
    qk_batch_compile(&batch);
    qk_cli_progress("%d kernels ready in %.1f s", count, qk_seconds() - start);
}

static qk_status time_layer(const survey *run, qk_bench *bench, family_result *result) {
    const qk_op *op = bench->trial.op;
    result->worst_size = fmax(result->worst_size, (double)qk_packed_size(op) / (double)bench->checkpoint_bytes);
    for (int t = 0; t < run->token_count; t++) {
        const int64_t m = qk_cli_tokens_at(&run->tokens, t);
        qk_verdict verdict = {0};
        qk_bench_times times;
        QK_TRY(qk_bench_measure(bench, m, &verdict, &times, &result->sums[t]));
        if (verdict.failed) {
            char flags[QK_FLAGS_TEXT_BYTES];
            qk_flags_of(qk_op_problem(op), result->format->layout, flags);
            if (!result->verdict.failed) qk_cli_progress("FAILED: qkiln check %s --m %" PRId64, flags, m);
            qk_verdict_fail(&result->verdict, "%s", verdict.why);
        }
        if (json_array_append_new(result->rows, qk_bench_row(op, m, &times)) != 0) return QK_FAIL_MEMORY();
    }
    return QK_OK;
}

static qk_status bench_layer(const survey *run, int index, family_result *result) {
    const qk_inputs inputs = {.seed = 1, .max_m = qk_cli_tokens_max(&run->tokens), .brief = true};
    qk_op *op = NULL;
    qk_layer layer = {0};
    qk_bench bench = {0};
    qk_status status = create_op(run, result->format, index, &op);
    if (status == QK_OK)
        status = qk_layer_random(qk_op_problem(op), result->format->layout, QK_VALUES_RANDOM, 1, &layer);
    if (status == QK_OK)
        status = qk_bench_create(&run->session.gpu, op, &layer, inputs, !qk_cli_has(run->cli, "no-overlap"), &bench);
    if (status == QK_OK) status = qk_bench_add_baselines(&bench, run->session.context, &run->dense[index]);
    if (status == QK_OK) status = time_layer(run, &bench, result);
    qk_bench_free(&bench);
    qk_layer_free(&layer);
    qk_op_destroy(op);
    return status;
}

static void print_heading(const survey *run) {
    qk_session_print_card(&run->session);
    printf("Microseconds for the four layers of Llama-3-8B, %s overlap. Size is packed bytes over the checkpoint's.\n",
           qk_cli_has(run->cli, "no-overlap") ? "without" : "with");
    printf("%-17s %5s", "family", "size");
    for (int t = 0; t < run->token_count; t++) {
        char label[32];
        snprintf(label, sizeof label, "M=%" PRId64, qk_cli_tokens_at(&run->tokens, t));
        printf(" | %7s /floor /cuBLAS", label);
    }
    putchar('\n');
}

static void print_number(int width, int digits, double value) {
    if (isfinite(value)) printf(" %*.*f", width, digits, value);
    else printf(" %*s", width, "-");
}

static qk_status report_family(const survey *run, const family_result *result) {
    json_t *sums = json_array();
    for (int t = 0; t < run->token_count; t++)
        json_array_append_new(sums, qk_bench_times_json(qk_cli_tokens_at(&run->tokens, t), &result->sums[t]));
    json_t *family = json_pack("{s:s, s:f, s:o, s:o, s:o}", "name", result->format->name, "packed_over_checkpoint",
                               result->worst_size, "sums", sums, "rows", result->rows, "failure",
                               qk_cli_json_string(result->verdict.failed ? result->verdict.why : NULL));
    if (json_array_append_new(run->families, family) != 0) return QK_FAIL_MEMORY();
    if (run->cli->json) return QK_OK;
    printf("%-17s", result->format->name);
    print_number(5, 3, result->worst_size > 0 ? result->worst_size : NAN);
    for (const qk_bench_times *sum = result->sums; sum < result->sums + run->token_count; sum++) {
        printf(" |");
        print_number(7, 1, sum->ours);
        print_number(6, 2, sum->ours / sum->floor);
        print_number(7, 2, sum->ours / sum->cublas);
    }
    printf("%s%s\n", result->verdict.failed ? "  FAILED: " : "", result->verdict.why);
    fflush(stdout);
    return QK_OK;
}

/* Only the loss of the device stops the families that follow. */
static qk_status bench_family(const survey *run, const qk_format *format) {
    family_result result = {.format = format, .rows = json_array()};
    qk_status status = QK_OK;
    for (int layer = 0; layer < QK_MODEL_LAYERS && status == QK_OK; layer++) status = bench_layer(run, layer, &result);
    if (status != QK_OK) {
        qk_verdict_fail(&result.verdict, "%s", qk_last_error());
        for (int t = 0; t < run->token_count; t++) result.sums[t] = (qk_bench_times){NAN, NAN, NAN};
    }
    run->cli->failed |= result.verdict.failed;
    QK_TRY(report_family(run, &result));
    return status == QK_ERR_DEVICE_LOST ? status : QK_OK;
}

static qk_status bench_families(survey *run) {
    QK_TRY(read_options(run));
    QK_TRY(qk_session_open_for_timing(run->cli, &run->session));
    compile_families(run);
    if (qk_cublas_open(&run->session.gpu, &run->cublas) != QK_OK) qk_cli_progress("note: %s", qk_last_error());
    for (int i = 0; i < QK_MODEL_LAYERS; i++)
        QK_TRY(qk_dense_create(&run->session.gpu, run->cublas, qk_cli_tokens_max(&run->tokens), qk_llama3_8b[i][0],
                               qk_llama3_8b[i][1], &run->dense[i]));
    if (!run->cli->json) print_heading(run);
    for (int i = 0; qk_family(i); i++)
        if (is_picked(run, i)) QK_TRY(bench_family(run, qk_family(i)));
    if (!run->cli->json) return QK_OK;
    json_t *result = qk_session_json(&run->session);
    json_object_update_new(result, json_pack("{s:s, s:b, s:O}", "suite", "formats", "overlap",
                                             !qk_cli_has(run->cli, "no-overlap"), "families", run->families));
    return qk_cli_print_json(result);
}

qk_status qk_bench_formats(qk_cli *cli) {
    survey run = {.cli = cli, .families = json_array()};
    const qk_status status = bench_families(&run);
    json_decref(run.families);
    for (int i = 0; i < QK_MODEL_LAYERS; i++) qk_dense_free(&run.session.gpu, &run.dense[i]);
    qk_cublas_close(run.cublas);
    qk_session_close(&run.session);
    return status;
}
