/* The prices in estimate.c miss much of how a launch's blocks share SMs with those of the launch before. On Hopper a
 * small network, fitted to measured times, corrects them. Like them it sees only what a plan asks of the card. */
#ifndef QK_PLAN_CORRECTION_H
#define QK_PLAN_CORRECTION_H

#include "plan/demand.h"

enum { QK_TRAITS = 41, QK_FIRST_UNITS = 64, QK_SECOND_UNITS = 32 };

typedef struct qk_network {
    float least[QK_TRAITS], most[QK_TRAITS]; /* that the sweeps reached, beyond which it does not extrapolate */
    float first[QK_TRAITS][QK_FIRST_UNITS], first_bias[QK_FIRST_UNITS];
    float second[QK_FIRST_UNITS][QK_SECOND_UNITS], second_bias[QK_SECOND_UNITS];
    float last[QK_SECOND_UNITS], last_bias;
} qk_network;

extern const qk_network qk_fitted_network;

/* The network's inputs. It adds its output to the first, the logarithm of the estimate with misses of L2. */
typedef struct qk_traits {
    float at[QK_TRAITS];
} qk_traits;

qk_traits qk_traits_of(const qk_demand *of, double estimate);
/* In microseconds, as the estimate is. */
double qk_corrected(const qk_demand *of, double estimate);

/* Only plans whose estimates are within this factor of the lowest are corrected, or can be chosen. */
static const double qk_correction_reach = 1.4;

#endif
