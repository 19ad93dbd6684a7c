/* list_traits <SWEEP prints what scripts/planner/fit_network.py learns from: for each plan that the network would be
 * asked about, its race, the race's N, K and weight, its time and its traits. */
#include "plan/correction.h"
#include "plan/estimate.h"
#include "sweep.h"

#include <inttypes.h>
#include <math.h>

static void print_race(int number, const race *of) {
    const qk_problem *problem = &of->entry.problem;
    double lowest = INFINITY;
    for (int i = 0; i < of->count; i++) lowest = fmin(lowest, qk_estimate_of(&of->plans[i].demand));
    for (const timed_plan *plan = of->plans; plan < of->plans + of->count; plan++) {
        const double estimate = qk_estimate_of(&plan->demand);
        if (estimate > qk_correction_reach * lowest) continue;
        const qk_traits traits = qk_traits_of(&plan->demand, estimate);
        printf("%d %" PRId64 " %" PRId64 " %g %g", number, problem->n, problem->k, of->entry.weight,
               plan->microseconds);
        for (int i = 0; i < QK_TRAITS; i++) printf(" %.5g", traits.at[i]);
        putchar('\n');
    }
}

int main(int argc, char **argv) {
    (void)argv;
    require_no_arguments(argc, "list_traits <SWEEP");
    sweep all = read_sweep(stdin);
    for (int i = 0; i < all.count; i++)
        if (all.races[i].entry.problem.backend != QK_BACKEND_MMA) print_race(i, &all.races[i]);
    free_sweep(&all);
    return 0;
}
