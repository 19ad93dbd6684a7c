/* fit_costs <SWEEP refines the planner's prices by measured times, and prints a new src/plan/costs.c. */
#include "plan/estimate.h"
#include "sweep.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 500, COSTS = sizeof(qk_costs) / sizeof(double) };

typedef union cost_list {
    qk_costs named;
    double at[COSTS];
} cost_list;

static const char *const names[] = {"start",         "late_start",    "launch",   "stage",     "fill",        "no_room",
                                    "shortest",      "block",         "cluster",  "expert",    "decode",      "tensor",
                                    "x_load",        "weight_load",   "step",     "strip",     "strip_token", "latency",
                                    "gathered_step", "gathered_team", "megabyte", "l2",        "unshared",    "store",
                                    "teams",         "team_part",     "pair",     "pair_part", "split",       "part",
                                    "rank",          "crowded_split", "uneven",   "crowding",  "idle",        "queued",
                                    "gather",        "in_clusters",   "sharing",  "halved"};
_Static_assert(sizeof names / sizeof *names == COSTS, "each cost has its name, in order");

static double log_estimate(const cost_list *costs, const timed_plan *plan) {
    return log(qk_microseconds(&costs->named, &plan->demand));
}

/* Two things are lowered: the time that is lost by choosing a plan, softly, by its estimate; and the estimates' own
 * error, which keeps the costs near their meaning. The choice hardens and that error fades as `progress` nears 1. */
static void find_slopes(const race *of, const double *estimates, double progress, double *slopes) {
    const double softness = 0.1 * pow(0.08, progress), honesty = 20 * pow(0.1, progress);
    double chances[QK_MAX_CANDIDATES], losses[QK_MAX_CANDIDATES], cares[QK_MAX_CANDIDATES];
    double lowest = INFINITY, all_chances = 0, all_cares = 0, loss = 0, error = 0;
    for (int i = 0; i < of->count; i++) lowest = fmin(lowest, estimates[i]);
    for (int i = 0; i < of->count; i++) {
        const double behind = log(of->plans[i].microseconds / of->best);
        all_chances += chances[i] = exp((lowest - estimates[i]) / softness);
        all_cares += cares[i] = exp(-5 * behind);
        losses[i] = behind * (1 + 20 * fmin(behind, 0.3)); /* a cliff is worse than many small losses */
        loss += chances[i] * losses[i];
        error += cares[i] * (estimates[i] - log(of->plans[i].microseconds));
    }
    for (int i = 0; i < of->count; i++) {
        const double own_error = estimates[i] - log(of->plans[i].microseconds) - 0.75 * error / all_cares;
        slopes[i] = of->entry.weight * (chances[i] / all_chances * (loss / all_chances - losses[i]) / softness +
                                        2 * honesty * cares[i] / all_cares * own_error);
    }
}

/* By the logarithm of each cost, so that they stay positive. */
static void add_gradient(const cost_list costs[QK_LOOPS], const race *of, double progress, cost_list sum[QK_LOOPS]) {
    const double nudge = 1e-4;
    double estimates[QK_MAX_CANDIDATES], slopes[QK_MAX_CANDIDATES];
    for (int i = 0; i < of->count; i++) estimates[i] = log_estimate(&costs[of->plans[i].demand.loop], &of->plans[i]);
    find_slopes(of, estimates, progress, slopes);
    for (int i = 0; i < of->count; i++) {
        const qk_loop loop = of->plans[i].demand.loop;
        cost_list nudged = costs[loop];
        for (int c = 0; c < COSTS && fabs(slopes[i]) > 2e-3; c++) {
            nudged.at[c] *= 1 + nudge;
            sum[loop].at[c] += slopes[i] * (log_estimate(&nudged, &of->plans[i]) - estimates[i]) / nudge;
            nudged.at[c] = costs[loop].at[c];
        }
    }
}

/* Adam, with steps that shrink. */
static void fit(const sweep *all, cost_list costs[QK_LOOPS]) {
    cost_list means[QK_LOOPS] = {0}, squares[QK_LOOPS] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        const double progress = (double)round / ROUNDS;
        cost_list gradient[QK_LOOPS] = {0};
        for (int i = 0; i < all->count; i++) add_gradient(costs, &all->races[i], progress, gradient);
        for (int i = 0; i < QK_LOOPS * COSTS; i++) {
            const double slope = gradient[i / COSTS].at[i % COSTS];
            double *mean = &means[i / COSTS].at[i % COSTS], *square = &squares[i / COSTS].at[i % COSTS];
            *mean += 0.1 * (slope - *mean);
            *square += 0.02 * (slope * slope - *square);
            const double spread = sqrt(*square / (1 - pow(0.98, round + 1))) + 0.05;
            costs[i / COSTS].at[i % COSTS] *= exp(-0.06 * (1.02 - progress) * *mean / spread);
        }
    }
}

static void report(const char *when, const sweep *all, const cost_list costs[QK_LOOPS]) {
    double sum = 0, worst = 0;
    for (const race *of = all->races; of < all->races + all->count; of++) {
        double lowest = INFINITY, loss = 0;
        for (const timed_plan *plan = of->plans; plan < of->plans + of->count; plan++) {
            const double estimate = log_estimate(&costs[plan->demand.loop], plan);
            if (estimate < lowest) loss = 100 * (plan->microseconds / of->best - 1);
            lowest = fmin(lowest, estimate);
        }
        sum += loss;
        worst = fmax(worst, loss);
    }
    fprintf(stderr, "%s: %d choices lose %.2f%% on average, and %.1f%% at worst\n", when, all->count, sum / all->count,
            worst);
}

static void print_costs(const cost_list costs[QK_LOOPS]) {
    printf("/* Printed by tests/planner/fit_costs.c, in the order of qk_loop. */\n#include \"plan/costs.h\"\n\n"
           "const qk_costs qk_fitted_costs[QK_LOOPS] = {\n");
    for (int loop = 0; loop < QK_LOOPS; loop++) {
        for (int c = 0; c < COSTS; c++) printf("%s.%s = %.4g", c ? ", " : "{", names[c], costs[loop].at[c]);
        printf("},\n");
    }
    printf("};\n");
}

int main(int argc, char **argv) {
    (void)argv;
    require_no_arguments(argc, "fit_costs <SWEEP >costs.c");
    sweep all = read_sweep(stdin);
    cost_list costs[QK_LOOPS];
    memcpy(costs, qk_fitted_costs, sizeof costs);
    report("before", &all, costs);
    fit(&all, costs);
    report("after", &all, costs);
    print_costs(costs);
    free_sweep(&all);
    return 0;
}
