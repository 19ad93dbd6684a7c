#include "plan/correction.h"

#include "plan/estimate.h"

#include <math.h>

static float at_least(float value, float least) { return value > least ? value : least; }
static float at_most(float value, float most) { return value < most ? value : most; }

/* Some counts may be 0. */
static float scale_of(double count) { return logf(count > 0.05 ? (float)count : 0.05F); }

/* From 0 to 1. */
static double ramp(double value, double from, double to) {
    return at_most(at_least((float)((value - from) / (to - from)), 0), 1);
}

/* The prices take all of x from L2. An H100's loses it from about 34 MB on, and memory then gives 2.8 MB a microsecond.
 * The sweeps show it sooner where some of the blocks fit beside the launch before, but not where all do. The network
 * would blur such sharp steps. */
static double with_x_from_memory(const qk_demand *of, double estimate) {
    const double missed = ramp(of->x_megabytes + (of->room < 1 ? 15 * of->room : 0), 34, 44);
    return missed > 0 ? estimate * pow(hypot(1, of->x_megabytes / 2.8 / estimate), missed) : estimate;
}

/* Blocks that start as others end fall out of step with those that read the same. In a layer far larger than L2 their
 * times scatter by up to a third on an H100, so such a plan is chosen only for a clear gain. Low tiles share little. */
static double for_scatter(const qk_demand *of) {
    const bool out_of_step = of->full_waves > 0 && !of->persistent && !of->experts && of->tokens > 64;
    return out_of_step ? 1 + 0.1 * ramp(of->megabytes + of->x_megabytes, 60, 120) : 1;
}

qk_traits qk_traits_of(const qk_demand *of, double estimate) {
    const qk_estimate_parts parts = qk_estimate_parts_of(of);
    /* Of tiles. Narrow layers run faster with one for each of a card's 7 or 8 GPCs, and slower up to about 12. */
    const long rows = lround(of->blocks / of->split / of->columns);
    return (qk_traits){{scale_of(with_x_from_memory(of, estimate)),
                        scale_of(of->blocks / of->sms),
                        scale_of(of->columns),
                        scale_of(of->split),
                        scale_of(of->teams),
                        scale_of(of->stages),
                        scale_of(of->steps),
                        scale_of(of->strips),
                        scale_of(of->effort),
                        scale_of(of->tokens),
                        scale_of(of->x_kib),
                        scale_of(of->weight_kib),
                        scale_of(of->megabytes),
                        scale_of(of->places),
                        scale_of(of->mean),
                        scale_of(1 + of->full_waves),
                        (float)(of->most - of->mean),
                        (float)of->most,
                        (float)of->room,
                        (float)(of->full_waves > 0),
                        (float)(of->room > 0),
                        (float)(of->room >= 1),
                        (float)(of->split > 1),
                        (float)(of->split == 4 || of->split == 8), /* such clusters fill a GPC */
                        (float)(of->loop <= QK_LOOP_MMA_TEAMS),
                        of->large_clusters,
                        of->persistent,
                        of->experts,
                        of->gathered,
                        of->double_steps,
                        of->scales_sums,
                        of->narrow_x,
                        of->halves,
                        (float)(parts.start / estimate),
                        (float)(parts.end / estimate),
                        (float)(parts.warp / estimate),
                        (float)(parts.sm / estimate),
                        (float)(parts.card / estimate),
                        (float)(rows % 8 == 0),
                        (float)(rows % 7 == 0),
                        at_most((float)rows, 12) / 4}};
}

static void add_times(float factor, const float *restrict row, int count, float *restrict sums) {
    for (int i = 0; i < count; i++) sums[i] += factor * row[i];
}

double qk_corrected(const qk_demand *of, double estimate) {
    const qk_network *net = &qk_fitted_network;
    const qk_traits traits = qk_traits_of(of, estimate);
    float first[QK_FIRST_UNITS] = {0}, second[QK_SECOND_UNITS] = {0}, output = net->last_bias;
    for (int i = 0; i < QK_TRAITS; i++)
        add_times(at_most(at_least(traits.at[i], net->least[i]), net->most[i]), net->first[i], QK_FIRST_UNITS, first);
    for (int i = 0; i < QK_FIRST_UNITS; i++)
        add_times(at_least(first[i] + net->first_bias[i], 0), net->second[i], QK_SECOND_UNITS, second);
    for (int i = 0; i < QK_SECOND_UNITS; i++) output += at_least(second[i] + net->second_bias[i], 0) * net->last[i];
    return expf(traits.at[0] + output) * for_scatter(of);
}
