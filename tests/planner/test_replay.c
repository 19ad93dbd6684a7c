/* test_replay <SWEEP asks the planner for each layer's plan, and looks up the time that was recorded for it. It fails
 * where the candidates, the prices or the traits have changed and the network has not been fitted again. */
#include "plan/geometry.h"
#include "sweep.h"

#include <math.h>

/* In per cent. The prices alone lose about 2 on average, and have a cliff in 2 to 4 races of a hundred. */
static const double most_mean_loss = 1, cliff = 15, most_cliffs = 0.5;

/* A plan that was not timed counts as a cliff. */
static double loss_in(const race *of) {
    const qk_target target = swept_target();
    const qk_plan chosen = qk_choose_plan(&of->entry.problem, &target, SM_COUNT, of->entry.m, QK_MAX_SPLIT);
    for (const timed_plan *timed = of->plans; timed < of->plans + of->count; timed++)
        if (qk_plan_equal(&timed->plan, &chosen)) return 100 * (timed->microseconds / of->best - 1);
    return 2 * cliff;
}

int main(int argc, char **argv) {
    (void)argv;
    require_no_arguments(argc, "test_replay <SWEEP");
    sweep all = read_sweep(stdin);
    double mean = 0, cliffs = 0, worst = 0;
    for (int i = 0; i < all.count; i++) {
        const double loss = loss_in(&all.races[i]);
        mean += loss / all.count;
        cliffs += loss > cliff ? 100.0 / all.count : 0;
        worst = fmax(worst, loss);
    }
    printf("%d plans lose %.2f%% on average and %.1f%% at worst; %.2f%% of them lose more than %g%%\n", all.count, mean,
           worst, cliffs, cliff);
    free_sweep(&all);
    return !(mean <= most_mean_loss && cliffs <= most_cliffs);
}
