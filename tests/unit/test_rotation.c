/* Which copy of a layer each timed launch reads. */
#include "base/integers.h"
#include "harness/rotation.h"
#include "tests/support.h"

static const qk_gpu gpu = {.simulated = false};

/* With whole turns in all, a copy is read again only after every other one, even from one replay to the next. */
static void expect_shares(int copies, int64_t m, int graphs) {
    const qk_rotation rotation = {.copies = copies};
    int first = qk_rotation_launches_before(&gpu, &rotation, m, 0, graphs);
    assert_int_equal(first, 0);
    for (int i = 1; i <= graphs; i++) {
        const int end = qk_rotation_launches_before(&gpu, &rotation, m, i, graphs);
        assert_in_range(end - first, m < 1024 ? 24 : 4, qk_rotation_launches(&gpu, &rotation, m));
        first = end;
    }
    assert_int_equal(first % copies, 0);
}

static void graphs_share_whole_turns(void **state) {
    (void)state;
    static const int copies[] = {2, 5, 23, 47, 49, 600, 2048}, graphs[] = {1, 2, 5, 43, 960};
    for (size_t c = 0; c < QK_COUNT_OF(copies); c++) {
        for (size_t g = 0; g < QK_COUNT_OF(graphs); g++) {
            expect_shares(copies[c], 16, graphs[g]);
            expect_shares(copies[c], 4096, graphs[g]);
        }
    }
}

static void many_graphs_of_a_small_layer_take_few_turns(void **state) {
    (void)state;
    const qk_rotation rotation = {.copies = 2048};
    assert_int_equal(qk_rotation_launches_before(&gpu, &rotation, 16, 100, 100), 3 * 2048);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(graphs_share_whole_turns),
                                       cmocka_unit_test(many_graphs_of_a_small_layer_take_few_turns)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
