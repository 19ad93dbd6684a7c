#include "sweep.h"

#include "runtime/record.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

enum { SM_COUNT = 132, MOST_OPS = 64, LINE_BYTES = 1024 };

static void require(bool holds, const char *name, const char *fault) {
    if (holds) return;
    fprintf(stderr, "%s: %s\n", name, fault);
    exit(2);
}

static FILE *open_part(const char *name, const char *ending) {
    char path[LINE_BYTES];
    (void)snprintf(path, sizeof path, "%s.%s", name, ending);
    FILE *file = fopen(path, "re");
    require(file != NULL, path, "it cannot be opened");
    return file;
}

static void *with_one_more(void *items, int count, size_t size) {
    items = realloc(items, ((size_t)count + 1) * size);
    require(items != NULL, "fit_costs", "out of memory");
    return items;
}

#define READ(field, type) desc.field = (type)json_integer_value(json_object_get(fields, #field));

static int read_ops(const char *name, qk_problem ops[MOST_OPS]) {
    FILE *file = open_part(name, "ops");
    char line[LINE_BYTES];
    int count = 0;
    while (count < MOST_OPS && fgets(line, sizeof line, file)) {
        json_t *fields = json_loads(line, 0, NULL);
        qk_op_desc desc = qk_op_desc_for(0, 0, QK_UINT4, QK_F16);
        QK_RECORDED_FIELDS(READ)
        json_decref(fields);
        require(qk_problem_from_desc(&desc, &ops[count++]) == QK_OK, name, "a line of its .ops is no op");
    }
    fclose(file);
    return count;
}

static race *race_for(sweeps *all, int first, race wanted) {
    race *last = all->count > first ? &all->races[all->count - 1] : NULL;
    if (last && last->n == wanted.n && last->k == wanted.k && last->m == wanted.m) return last;
    all->races = with_one_more(all->races, all->count, sizeof wanted);
    all->races[all->count] = wanted;
    return &all->races[all->count++];
}

void read_sweep(const char *name, double weight, sweeps *all) {
    qk_problem ops[MOST_OPS];
    qk_target target;
    const int op_count = read_ops(name, ops), first = all->count;
    require(qk_target_from_name("sm_90a", &target) == QK_OK, name, qk_last_error());
    FILE *file = open_part(name, "csv");
    for (char line[LINE_BYTES]; fgets(line, sizeof line, file);) {
        char *fields[6] = {0}, *rest = line; /* n, k, m, round, plan, us */
        for (int i = 0; i < 6; i++) fields[i] = strsep(&rest, ",");
        require(fields[5] != NULL, name, "a line of its .csv has too few fields");
        if (strcmp(fields[3], "all") != 0) continue;
        const int64_t n = strtoll(fields[0], NULL, 10), k = strtoll(fields[1], NULL, 10);
        race *to = race_for(all, first, (race){n, k, strtoll(fields[2], NULL, 10), weight, INFINITY, 0, NULL});
        int op = 0;
        while (op < op_count && (ops[op].n != n || ops[op].k != k)) op++;
        require(op < op_count, name, "its .csv has a layer that its .ops lacks");
        qk_plan plan;
        const double microseconds = strtod(fields[5], NULL);
        require(qk_plan_from_text(fields[4], &plan) && microseconds > 0, name, "its .csv has a bad plan or time");
        require(qk_check_plan(&ops[op], &target, &plan, to->m) == QK_OK, name, qk_last_error());
        require(to->count < QK_MAX_CANDIDATES, name, "its .csv has too many times for one M");
        to->plans = with_one_more(to->plans, to->count, sizeof *to->plans);
        to->plans[to->count++] = (timed_plan){qk_demand_of(&ops[op], &target, SM_COUNT, &plan, to->m), microseconds};
        to->best = fmin(to->best, microseconds);
    }
    fclose(file);
    require(all->count > first, name, "its .csv has no times");
}

void free_sweeps(sweeps *all) {
    for (int i = 0; i < all->count; i++) free(all->races[i].plans);
    free(all->races);
}
