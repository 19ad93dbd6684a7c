#include "plan/estimate.h"

#include <math.h>

/* About the steps of weights that a block has asked for when its wait for earlier kernels ends. The costs are fitted
 * with this one figure; pace.c gives each launch its own. */
enum { EARLY_STEPS = 6 };

/* fmin is a call, and an op makes thousands of estimates. */
static double least(double a, double b) { return a < b ? a : b; }

/* Two limits that are near each other cost more than either. */
static double slower(double a, double b) { return sqrt(sqrt(a * a * a * a + b * b * b * b)); }

/* L2 serves x faster where many blocks ask for the same at once. */
static double unshared_x_kib(const qk_costs *cost, const qk_demand *of) {
    return of->x_kib * cost->sharing / (of->columns + cost->sharing);
}

/* A block's main loop: what it takes from its SM, what it takes with the SM to itself, and from the whole card. */
static double of_sm(const qk_costs *cost, const qk_demand *of) {
    const double computing = of->strips * slower(cost->decode * of->effort, cost->tensor * of->tokens);
    return of->steps * of->teams * slower(computing, cost->x_load * of->x_kib + cost->weight_load * of->weight_kib);
}

static double alone(const qk_costs *cost, const qk_demand *of) {
    const double in_turn = cost->step + of->warp_strips * (cost->strip * of->effort + cost->strip_token * of->tokens);
    return of->steps * (slower(in_turn, cost->latency / (of->stages - 1)) + (of->gathered ? cost->gathered_step : 0));
}

static double of_card(const qk_costs *cost, const qk_demand *of) {
    const double read_early = of->early * least(least(of->stages, EARLY_STEPS) / of->steps, 1);
    const double from_l2 = cost->l2 * (of->x_kib + of->weight_kib) + cost->unshared * unshared_x_kib(cost, of);
    return slower(cost->megabyte * of->megabytes * (1 - read_early) / of->blocks, of->steps * of->teams * from_l2);
}

static double starting(const qk_costs *cost, const qk_demand *of) {
    const double ring_kib = least(of->stages, of->steps) * of->teams * unshared_x_kib(cost, of);
    return (of->shuts_out_gather ? cost->no_room : 0) + cost->start + cost->late_start * (1 - of->early) +
           (of->gathered ? cost->gathered_team * of->teams : 0) + cost->launch * of->blocks / of->sms +
           cost->stage * of->stages + cost->fill * ring_kib * of->mean;
}

static double ending(const qk_costs *cost, const qk_demand *of) {
    double time = cost->store * of->fragments / of->split;
    if (of->teams > 1) time += cost->teams + cost->team_part * (of->teams - 1) * of->fragments;
    if (of->split == 2) time += cost->pair + cost->pair_part * of->fragments;
    if (of->split > 2)
        time += cost->split + cost->part * of->fragments + cost->rank * of->split + cost->crowded_split * of->mean;
    return time;
}

static double restarting(const qk_costs *cost, const qk_demand *of) {
    /* Its producer runs ahead. The demand counts a whole wave before a split one as two, so each has half of this. */
    if (of->persistent) return cost->store * of->fragments / of->split / 2;
    return ending(cost, of) + cost->block + (of->split > 1 ? cost->cluster : 0) + (of->experts ? cost->expert : 0);
}

/* In blocks of the last wave. With dependent launch, blocks go to whichever SMs the previous kernel leaves first, and
 * fill those up. So a single wave that leaves places spare is more uneven than it need be, the more so where some SMs
 * are idle, where blocks must queue, and behind a gather. A few that queue do as much harm as many, as they all go to
 * the first SMs that are free. */
static double load_of_busiest_sm(const qk_costs *cost, const qk_demand *of) {
    const double idle = of->most - of->mean;
    const double spare = of->full_waves > 0 ? 0 : least(of->places, 2 * of->most) - of->most;
    const double queued = of->room < 1 ? cost->queued : 0;
    const double crowding = cost->crowding + cost->idle * idle * least(2 * of->mean, 1) + queued;
    const double even = of->most > 1 ? of->mean + cost->uneven * idle : 1;
    return even + spare * (crowding + (of->gathered ? cost->gather : 0)) +
           (of->large_clusters ? cost->in_clusters * of->mean : 0);
}

double qk_microseconds(const qk_costs *cost, const qk_demand *of) {
    const double sm = of_sm(cost, of), warp = alone(cost, of), card = of_card(cost, of);
    const double restart = restarting(cost, of); /* which only other blocks of the SM can hide */
    const double on_sm = of->places > 1 ? slower(warp + restart, of->places * sm) : slower(warp, sm) + restart;
    const double full = slower(on_sm, of->wave * card);
    const double last =
        slower(slower(warp, load_of_busiest_sm(cost, of) * sm), (of->blocks - of->full_waves * of->wave) * card);
    const double finish = (last + ending(cost, of)) * (of->halves ? cost->halved : 1);
    return slower(starting(cost, of) + of->full_waves * full + finish, cost->shortest);
}

qk_estimate_parts qk_estimate_parts_of(const qk_demand *of) {
    const qk_costs *cost = &qk_fitted_costs[of->loop];
    return (qk_estimate_parts){.start = starting(cost, of),
                               .end = ending(cost, of),
                               .warp = alone(cost, of) * (of->full_waves + 1),
                               .sm = of_sm(cost, of) * of->blocks / of->sms,
                               .card = of_card(cost, of) * of->blocks};
}
