#include "sweep.h"

#include "cli/op_list.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { SM_COUNT = 132, LINE_BYTES = 1024 };

static void require(bool holds, const char *name, const char *fault) {
    if (holds) return;
    fprintf(stderr, "%s: %s\n", name, fault);
    exit(2);
}

static FILE *open_times(const char *name) {
    char path[LINE_BYTES];
    (void)snprintf(path, sizeof path, "%s.csv", name);
    FILE *file = fopen(path, "re");
    require(file != NULL, path, "it cannot be opened");
    return file;
}

static void *with_one_more(void *items, int count, size_t size) {
    items = realloc(items, ((size_t)count + 1) * size);
    require(items != NULL, "fit_costs", "out of memory");
    return items;
}

static qk_cli_ops read_ops(const char *name) {
    char path[LINE_BYTES];
    qk_cli_ops ops = {0};
    (void)snprintf(path, sizeof path, "%s.ops", name);
    require(qk_cli_add_record(path, &ops) == QK_OK, name, qk_last_error());
    return ops;
}

static race *race_for(sweeps *all, int first, race wanted) {
    race *last = all->count > first ? &all->races[all->count - 1] : NULL;
    if (last && last->n == wanted.n && last->k == wanted.k && last->m == wanted.m) return last;
    all->races = with_one_more(all->races, all->count, sizeof wanted);
    all->races[all->count] = wanted;
    return &all->races[all->count++];
}

void read_sweep(const char *name, double weight, sweeps *all) {
    const qk_cli_ops ops = read_ops(name);
    qk_target target;
    const int first = all->count;
    require(qk_target_from_name("sm_90a", &target) == QK_OK, name, qk_last_error());
    FILE *file = open_times(name);
    for (char line[LINE_BYTES]; fgets(line, sizeof line, file);) {
        char *fields[6] = {0}, *rest = line; /* n, k, m, round, plan, us */
        for (int i = 0; i < 6; i++) fields[i] = strsep(&rest, ",");
        require(fields[5] != NULL, name, "a line of its .csv has too few fields");
        if (strcmp(fields[3], "all") != 0) continue;
        const int64_t n = strtoll(fields[0], NULL, 10), k = strtoll(fields[1], NULL, 10);
        race *to = race_for(all, first, (race){n, k, strtoll(fields[2], NULL, 10), weight, INFINITY, 0, NULL});
        const qk_problem *op = ops.items, *end = op + ops.count;
        while (op < end && (op->n != n || op->k != k)) op++;
        require(op < end, name, "its .csv has a layer that its .ops lacks");
        qk_plan plan;
        const double microseconds = strtod(fields[5], NULL);
        require(qk_plan_from_text(fields[4], &plan) && microseconds > 0, name, "its .csv has a bad plan or time");
        require(qk_check_plan(op, &target, &plan, to->m) == QK_OK, name, qk_last_error());
        require(to->count < QK_MAX_CANDIDATES, name, "its .csv has too many times for one M");
        to->plans = with_one_more(to->plans, to->count, sizeof *to->plans);
        to->plans[to->count++] = (timed_plan){qk_demand_of(op, &target, SM_COUNT, &plan, to->m), microseconds};
        to->best = fmin(to->best, microseconds);
    }
    fclose(file);
    free(ops.items);
    require(all->count > first, name, "its .csv has no times");
}

void free_sweeps(sweeps *all) {
    for (int i = 0; i < all->count; i++) free(all->races[i].plans);
    free(all->races);
}
