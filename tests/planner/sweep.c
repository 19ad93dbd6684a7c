#include "sweep.h"

#include "harness/formats.h"
#include "plan/geometry.h"

#include <math.h>
#include <stdlib.h>

static int lines_read;

static void require(bool holds, const char *fault) {
    if (holds) return;
    fprintf(stderr, "line %d of the input: %s\n", lines_read, fault);
    exit(2);
}

static void require_ok(qk_status status) { require(status == QK_OK, qk_last_error()); }

qk_target swept_target(void) {
    qk_target target;
    require_ok(qk_target_from_name("sm_90a", &target));
    return target;
}

static char *next_field(char **line) {
    require(*line != NULL, "it has too few fields");
    return strsep(line, ",");
}

static double next_number(char **line) {
    char *field = next_field(line), *end = NULL;
    const double number = strtod(field, &end);
    require(end != field && *end == '\0' && number >= 0 && number <= INT32_MAX, "a field is no number from 0 to 2^31");
    return number;
}

static int64_t next_count(char **line) {
    const double number = next_number(line);
    require(number == floor(number), "a count is not whole");
    return (int64_t)number;
}

void require_no_arguments(int argc, const char *usage) {
    if (argc <= 1) return;
    fprintf(stderr, "Usage: %s\n", usage);
    exit(2);
}

bool read_line(FILE *file, char line[LINE_BYTES]) {
    if (!fgets(line, LINE_BYTES, file)) return false;
    lines_read++;
    char *end = strchr(line, '\n');
    require(end != NULL, "it is too long, or cut short");
    *end = '\0';
    return true;
}

static void vary(const char *word, qk_op_desc *desc) {
    if (strcmp(word, "bf16") == 0) {
        desc->activation = QK_BF16;
        if (desc->scale_type == QK_F16) desc->scale_type = QK_BF16;
    } else if (strcmp(word, "silu") == 0) {
        desc->gate = QK_GATE_SILU;
    } else if (strcmp(word, "clamped") == 0) {
        desc->gate = QK_GATE_CLAMPED;
        desc->flags |= QK_OP_GATE_INTERLEAVED;
    } else if (strcmp(word, "invariant") == 0) {
        desc->flags |= QK_OP_BATCH_INVARIANT;
    } else {
        require(strcmp(word, "mma") == 0, "a format has an unknown word after +");
        desc->backend = QK_BACKEND_MMA;
    }
}

static const qk_format *family_named(const char *name) {
    int index = 0;
    while (qk_family(index) && strcmp(qk_family(index)->name, name) != 0) index++;
    require(qk_family(index) != NULL, "a format is no family of `qkiln bench`");
    return qk_family(index);
}

entry read_entry(char **line) {
    char *words = next_field(line);
    const int64_t experts = next_count(line), n = next_count(line), k = next_count(line);
    qk_op_desc desc = qk_format_desc(family_named(strsep(&words, "+")), n, k);
    desc.experts = experts;
    while (words) vary(strsep(&words, "+"), &desc);
    const qk_target target = swept_target();
    entry read = {.m = next_count(line)};
    read.weight = next_number(line);
    require(read.m > 0, "M is 0");
    require_ok(qk_problem_from_desc(&desc, &read.problem));
    require_ok(qk_choose_backend(&read.problem, &target));
    return read;
}

static void *with_one_more(void *items, int count, size_t size) {
    items = realloc(items, ((size_t)count + 1) * size);
    require(items != NULL, "out of memory");
    return items;
}

static bool has_plan(const race *of, const qk_plan *plan) {
    for (int i = 0; i < of->count; i++)
        if (qk_plan_equal(&of->plans[i].plan, plan)) return true;
    return false;
}

static void add_plan(const qk_plan *plan, double microseconds, race *to) {
    const qk_target target = swept_target();
    const entry *of = &to->entry;
    require_ok(qk_check_plan(&of->problem, &target, plan, of->m));
    require(to->count < QK_MAX_CANDIDATES, "there are too many times for one M");
    to->plans = with_one_more(to->plans, to->count, sizeof *to->plans);
    to->plans[to->count++] =
        (timed_plan){*plan, qk_demand_of(&of->problem, &target, SM_COUNT, plan, of->m), microseconds};
    to->best = fmin(to->best, microseconds);
}

sweep read_sweep(FILE *file) {
    sweep all = {0};
    char last[LINE_BYTES] = "";
    for (char line[LINE_BYTES]; read_line(file, line);) {
        char fields[LINE_BYTES], *rest = memcpy(fields, line, sizeof fields);
        const entry read = read_entry(&rest);
        const char *text = next_field(&rest);
        const double microseconds = next_number(&rest);
        qk_plan plan;
        require(qk_plan_from_text(text, &plan) && microseconds > 0 && !rest, "it has a bad plan or time");
        /* A plan that comes again starts a second race of the same layer. */
        if (!all.count || strncmp(line, last, (size_t)(text - fields)) != 0 ||
            has_plan(&all.races[all.count - 1], &plan)) {
            all.races = with_one_more(all.races, all.count, sizeof *all.races);
            all.races[all.count++] = (race){.entry = read, .best = INFINITY};
            memcpy(last, line, sizeof last);
        }
        add_plan(&plan, microseconds, &all.races[all.count - 1]);
    }
    require(all.count > 0, "there are no times");
    return all;
}

void free_sweep(sweep *all) {
    for (int i = 0; i < all->count; i++) free(all->races[i].plans);
    free(all->races);
}
