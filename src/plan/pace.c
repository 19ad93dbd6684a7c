/* Early loads gain where they fill the time in which memory idles between two launches. Else they only hold up the
 * last kernel's loads, or this one's first tile of x. The limits are measured on an H100. */
#include "plan/pace.h"

#include "base/integers.h"
#include "plan/geometry.h"
#include "problem/packed.h"

enum { LONG_STEPS = 24, SHORT_STEPS = 8, MOST_PREFETCHED_STRIP_BYTES = 4608 };

qk_pace qk_pace_of(const qk_problem *problem, const qk_target *target, const qk_plan *plan, int sm_count) {
    const int places = qk_sm_places(problem, target, plan);
    /* A next kernel that starts before three quarters crowds its blocks onto the SMs that happen to be free. */
    qk_pace pace = {.early_blocks = places * sm_count, .early_steps = (int)qk_min(plan->stages, 4), .eighths = 6};
    if (plan->tiling.tokens > 16) { /* these are not limited by memory */
        if (places == 1) pace.early_steps = 2;
        return pace;
    }
    const qk_packing packing = qk_packing_of(problem);
    const int steps = packing.k_tiles / (plan->split * plan->teams);
    const int most_prefetched = (int)qk_min(MOST_PREFETCHED_STRIP_BYTES / packing.strip_bytes, 4);
    if (steps >= LONG_STEPS) {
        pace.prefetched_steps = most_prefetched;
    } else if (steps > SHORT_STEPS) {
        pace.prefetched_steps = most_prefetched / 2;
        pace.eighths = 4;
    }
    return pace;
}
