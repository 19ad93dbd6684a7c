/* qkiln tune: checks and times the candidate plans, and stores the fastest. */
#include "cli/moe.h"

#include "base/integers.h"
#include "runtime/context.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>

/* The best of many noisy times is partly luck, so a few run again, against the untuned plan. */
enum { FINALISTS = 4 };
/* What a plan must gain to displace the untuned one. */
static const double least_gain = 0.01;

typedef struct tuning {
    qk_cli *cli;
    qk_session session;
    qk_workload workload;
    int64_t timed_m[QK_BUCKETS]; /* 0 for a bucket that is not wanted */
    FILE *csv;
    json_t *rows;
} tuning;

/* What is tuned: a plain layer, or one product of an expert layer. */
typedef struct subject {
    qk_op *op;
    qk_bench *plain;
    const qk_mixture_bench *experts;
    qk_stage stage;
} subject;

typedef struct heat {
    int64_t m;
    bool is_final;
    int count;
    qk_plan plans[QK_MAX_CANDIDATES];
    double microseconds[QK_MAX_CANDIDATES];
} heat;

/* Plans that give a wrong result are reported, and stay out. */
static qk_status enter(tuning *run, const subject *tuned, const qk_plan *plan, heat *field) {
    qk_verdict verdict = {0};
    QK_TRY(tuned->plain ? qk_bench_check(tuned->plain, field->m, plan, &verdict)
                        : qk_mixture_check_stage(tuned->experts->mixture, tuned->stage, plan, &verdict));
    if (!verdict.failed) {
        field->plans[field->count++] = *plan;
        return QK_OK;
    }
    char text[QK_PLAN_TEXT_BYTES];
    qk_plan_to_text(plan, text);
    qk_cli_progress("FAILED at M = %" PRId64 " with %s: %s", field->m, text, verdict.why);
    run->cli->failed = true;
    return QK_OK;
}

static qk_status race(const tuning *run, const subject *tuned, heat *field) {
    QK_TRY(tuned->plain ? qk_bench_time_plans(tuned->plain, field->m, field->plans, field->count, !field->is_final,
                                              field->microseconds)
                        : qk_mixture_bench_time_plans(tuned->experts, tuned->stage, field->plans, field->count,
                                                      field->microseconds));
    const qk_problem *problem = qk_op_problem(tuned->op);
    for (int i = 0; run->csv && i < field->count; i++) {
        char text[QK_PLAN_TEXT_BYTES];
        qk_plan_to_text(&field->plans[i], text);
        fprintf(run->csv, "%" PRId64 ",%" PRId64 ",%" PRId64 ",%s,%s,%.3f\n", problem->n, problem->k, field->m,
                field->is_final ? "finals" : "all", text, field->microseconds[i]);
    }
    return QK_OK;
}

static int fastest(const heat *field) {
    int best = 0;
    for (int i = 1; i < field->count; i++)
        if (field->microseconds[i] < field->microseconds[best]) best = i;
    return best;
}

static void promote_fastest(heat *from, heat *to) {
    const int best = fastest(from);
    to->plans[to->count++] = from->plans[best];
    from->microseconds[best] = INFINITY;
}

static qk_status add_row(tuning *run, const qk_problem *problem, const heat *finals, int winner, int candidates) {
    const double untuned = finals->microseconds[0], tuned = finals->microseconds[winner];
    char text[QK_PLAN_TEXT_BYTES];
    qk_plan_to_text(&finals->plans[winner], text);
    if (!run->cli->json) {
        printf("%6" PRId64 " %6" PRId64 " %5" PRId64 " %5d %9.2f %9.2f  %s\n", problem->n, problem->k, finals->m,
               candidates, untuned, tuned, text);
        fflush(stdout);
    }
    json_t *row = json_pack("{s:I, s:I, s:I, s:i, s:f, s:f, s:s}", "n", (json_int_t)problem->n, "k",
                            (json_int_t)problem->k, "m", (json_int_t)finals->m, "candidates", candidates, "untuned_us",
                            untuned, "tuned_us", tuned, "plan", text);
    return json_array_append_new(run->rows, row) == 0 ? QK_OK : QK_FAIL_MEMORY();
}

static qk_status tune_bucket(tuning *run, const subject *tuned, int64_t m) {
    qk_op *op = tuned->op;
    const qk_problem *problem = qk_op_problem(op);
    heat all = {.m = m}, finals = {.m = m, .is_final = true};
    const qk_plan untuned = qk_op_untuned_plan(op, m);
    QK_TRY(enter(run, tuned, &untuned, &finals));
    if (finals.count == 0) return QK_OK;

    qk_plan candidates[QK_MAX_CANDIDATES];
    const int count = qk_op_candidates(op, m, candidates);
    for (int i = 0; i < count; i++)
        if (qk_check_plan(problem, qk_op_target(op), &candidates[i], m) == QK_OK)
            QK_TRY(enter(run, tuned, &candidates[i], &all));
    QK_TRY(race(run, tuned, &all));
    for (int i = 0; i < qk_min(FINALISTS, all.count); i++) promote_fastest(&all, &finals);
    QK_TRY(race(run, tuned, &finals));

    int winner = fastest(&finals);
    if (finals.microseconds[winner] > (1 - least_gain) * finals.microseconds[0]) winner = 0;
    if (!qk_cli_has(run->cli, "dry-run"))
        QK_TRY(qk_op_store_tuning(op, m, &finals.plans[winner], finals.microseconds[winner]));
    return add_row(run, problem, &finals, winner, all.count);
}

static qk_status tune_layer(void *user, qk_bench *plain) {
    tuning *run = user;
    const subject tuned = {.op = plain->trial.op, .plain = plain};
    for (int bucket = 0; bucket < QK_BUCKETS; bucket++)
        if (run->timed_m[bucket]) QK_TRY(tune_bucket(run, &tuned, run->timed_m[bucket]));
    return QK_OK;
}

static qk_status tune_experts(void *user, const qk_moe_layer *layer, int64_t tokens, const qk_mixture_bench *experts) {
    if (!experts) return QK_OK;
    const subject gate_up = {experts->mixture->desc.first->op, NULL, experts, QK_STAGE_FIRST};
    const subject down = {experts->mixture->desc.second->op, NULL, experts, QK_STAGE_SECOND};
    QK_TRY(tune_bucket(user, &gate_up, tokens * layer->top_k));
    return tune_bucket(user, &down, tokens * layer->top_k);
}

static qk_status open_csv(tuning *run) {
    const char *path = qk_cli_string(run->cli, "csv", NULL);
    if (!path) return QK_OK;
    run->csv = fopen(path, "we");
    if (!run->csv) return QK_FAIL(QK_ERR_IO, "cannot write %s: %s", path, strerror(errno));
    fputs("n,k,m,round,plan,us\n", run->csv);
    return QK_OK;
}

static qk_status report(const tuning *run) {
    const size_t stored = qk_cli_has(run->cli, "dry-run") ? 0 : json_array_size(run->rows);
    if (!run->cli->json) {
        printf("%zu plans stored\n", stored);
        return QK_OK;
    }
    json_t *result = qk_session_json(&run->session);
    json_object_update_new(result, json_pack("{s:I, s:O}", "stored", (json_int_t)stored, "rows", run->rows));
    return qk_cli_print_json(result);
}

static qk_status start(tuning *run) {
    if (qk_cli_has(run->cli, "batch-invariant"))
        return QK_CLI_USAGE("--batch-invariant fixes an op's plans, so there is nothing to tune");
    QK_TRY(qk_session_open(run->cli, &run->session));
    QK_TRY(open_csv(run));
    if (run->session.gpu.simulated) qk_cli_progress("note: this is a simulator, whose times say nothing about a GPU");
    if (!run->cli->json) {
        qk_session_print_card(&run->session);
        printf("%6s %6s %5s %5s %9s %9s  %s\n", "N", "K", "M", "plans", "untuned", "tuned", "(microseconds a launch)");
    }
    return QK_OK;
}

/* Returns the largest. */
static int64_t choose_timed_m(tuning *run, const qk_problem *layer) {
    const qk_cli_tokens *tokens = &run->workload.tokens;
    int64_t largest = 0;
    for (int i = 0; i < tokens->range_count; i++) {
        const int64_t last = tokens->ranges[i].last;
        for (int bucket = qk_bucket_of(layer, tokens->ranges[i].first); bucket <= qk_bucket_of(layer, last); bucket++) {
            const int64_t top = qk_bucket_top(layer, bucket);
            const int64_t m = qk_cli_has(run->cli, "exact-m") && bucket == qk_bucket_of(layer, last) ? last : top;
            run->timed_m[bucket] = qk_max(run->timed_m[bucket], m);
            largest = qk_max(largest, m);
        }
    }
    return largest;
}

static qk_status tune_plain_layers(tuning *run) {
    QK_TRY(qk_workload_read(run->cli, &run->workload));
    QK_TRY(start(run));
    qk_problem first = run->workload.layers[0]; /* all have the same buckets, which depend on the backend */
    QK_TRY(qk_choose_backend(&first, &run->session.context->target));
    const int64_t max_m = choose_timed_m(run, &first);
    return qk_workload_each(run->cli, &run->session, &run->workload, max_m, tune_layer, run);
}

static qk_status tune_expert_layers(tuning *run) {
    qk_moe_workload workload;
    QK_TRY(qk_moe_read(run->cli, &workload));
    QK_TRY(start(run));
    return qk_moe_each(run->cli, &run->session, &workload, true, tune_experts, run);
}

static qk_status tune_workload(tuning *run) {
    QK_TRY(qk_moe_is_wanted(run->cli) ? tune_expert_layers(run) : tune_plain_layers(run));
    if (run->csv && (fflush(run->csv) != 0 || ferror(run->csv)))
        return QK_FAIL(QK_ERR_IO, "cannot write %s: %s", qk_cli_string(run->cli, "csv", ""), strerror(errno));
    return report(run);
}

static qk_status run_tune(qk_cli *cli) {
    tuning run = {.cli = cli, .rows = json_array()};
    const qk_status status = tune_workload(&run);
    if (run.csv) fclose(run.csv);
    json_decref(run.rows);
    qk_session_close(&run.session);
    return status;
}

static const qk_cli_option options[] = {
    QK_WORKLOAD_OPTIONS,
    {"exact-m", 0, NULL, "time a plain layer at the largest M given in each bucket"},
    {"dry-run", 0, NULL, "measure, but store no plan"},
    {"csv", 0, "FILE", "write every time that was measured"},
    {0}};

const qk_cli_command qk_cli_tune = {
    .name = "tune",
    .summary = "measure plans on this card and store the fastest",
    .usage = "--n N --k K [OPTIONS]\n--suite NAME [OPTIONS]",
    .description =
        "Plans are chosen for buckets of M. For the bucket of each M (default 1,16,32,64,128,256,1024,4096)\n"
        "it checks and briefly times every candidate at the bucket's largest M, times the best few against\n"
        "the untuned plan as bench does, and stores the winner in the cache. Ops that are created later\n"
        "on this card model use it. For an expert layer, as bench takes them, it tunes both products at\n"
        "each number of tokens (default 1,16,64,4096), and prints as M the rows that those make.",
    .examples = "qkiln tune --suite llama3-8b --m 1..256\n"
                "qkiln tune --n 4096 --k 4096 --m 1,16 --dry-run --csv times.csv",
    .options = options,
    .shared = QK_CLI_LAYER,
    .run = run_tune};
