/* test_faults [PATTERN...]: what goes wrong around a server. It needs the simulator. */
#include "scenarios.h"

int main(int argc, char **argv) {
    (void)argc;
    const char *driver = getenv("QKILN_CUDA_LIB");
    if (!driver || !strstr(driver, "sim/")) {
        fprintf(stderr, "run this through ./dev sim\n");
        return EXIT_FAILURE;
    }
    static const scenario scenarios[] = {SIMULATOR_SCENARIOS(LIST_SCENARIO)};
    return run_scenarios(scenarios, QK_COUNT_OF(scenarios), false, argv);
}
