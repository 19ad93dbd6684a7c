/* test_serving [--mma] [PATTERN...]: what a server does, on a GPU or on the simulator. */
#include "scenarios.h"

int main(int argc, char **argv) {
    (void)argc;
    static const scenario scenarios[] = {DEVICE_SCENARIOS(LIST_SCENARIO) LONE_SCENARIOS(LIST_LONE_SCENARIO)};
    return run_scenarios(scenarios, QK_COUNT_OF(scenarios), true, argv);
}
