/* test_offline [PATTERN...]: contexts that only compile, with the real NVRTC or the simulator's. */
#include "scenarios.h"

int main(int argc, char **argv) {
    (void)argc;
    static const scenario scenarios[] = {OFFLINE_SCENARIOS(LIST_SCENARIO)};
    return run_scenarios(scenarios, QK_COUNT_OF(scenarios), false, argv);
}
