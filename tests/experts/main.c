/* test_experts [PATTERN]. A GPU gets more formats and larger sizes than the simulator, unless QKILN_TEST_LONG is set.
 */
#include "rig.h"

#include "base/text.h"

#include <stdio.h>

enum { EXIT_SKIPPED = 77 };

struct rig rig;

/* The kernels that most tests share, on every core. */
static int compile_usual_kernels(void **state) {
    for (int i = 0; i < 2 * rig.backend_count && !rig.gpu.simulated; i++) {
        qk_op_desc desc = expert_desc(&usual_format, rig.backends[i / 2], 9, 256, 256);
        qk_tiling_range tilings[QK_MAX_TILINGS];
        desc.gate = i % 2 ? QK_GATE_SILU : QK_GATE_NONE;
        const int count = qk_list_tilings(qk_op_problem(new_op(&desc)), &rig.target, tilings);
        for (int j = 0; j < count; j++) will_launch(&desc, 1, &(qk_plan){tilings[j].tiling, 1, 0, 1});
    }
    compile_noted();
    return release_all(state);
}

static int run_all(void) {
#define LIST_TEST(name) cmocka_unit_test_teardown(name, release_all),
    const struct CMUnitTest tests[] = {EXPERT_TESTS(LIST_TEST)};
    if (qk_target_from_name(qk_context_target(rig.context), &rig.target) != QK_OK) return EXIT_FAILURE;
    if (rig.gpu.simulated && !qk_sim_control_open(&rig.simulator)) return EXIT_FAILURE;
    rig.brief = rig.gpu.simulated && !qk_environment("QKILN_TEST_LONG");
    if (rig.target.has_wgmma) rig.backends[rig.backend_count++] = QK_BACKEND_WGMMA;
    rig.backends[rig.backend_count++] = QK_BACKEND_MMA;
    return cmocka_run_group_tests(tests, compile_usual_kernels, NULL) ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int count, char **arguments) {
    if (count > 1) cmocka_set_test_filter(arguments[1]);
    qk_status status = qk_gpu_open(0, &rig.gpu);
    if (status == QK_OK) status = qk_context_create(NULL, &rig.context);
    const bool absent = status == QK_ERR_NO_DRIVER || status == QK_ERR_NO_DEVICE;
    if (status != QK_OK) fprintf(stderr, "%s: %s\n", absent ? "skipped" : "failed", qk_last_error());
    const int code = status == QK_OK ? run_all() : absent ? EXIT_SKIPPED : EXIT_FAILURE;
    qk_context_destroy(rig.context);
    qk_gpu_close(&rig.gpu);
    return code;
}
