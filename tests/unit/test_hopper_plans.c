/* What the planner makes of particular layers on Hopper. test_plans.c has what holds for all. */
#include "base/numbers.h"
#include "offline.h"
#include "plan/correction.h"
#include "plan/estimate.h"
#include "plan/geometry.h"
#include "plan/pace.h"
#include "runtime/tools.h"

static qk_target hopper(void) {
    qk_target target;
    OK(qk_target_from_name("sm_90a", &target));
    return target;
}

static qk_problem problem_of(qk_op_desc desc) {
    qk_problem problem;
    OK(qk_problem_from_desc(&desc, &problem));
    return problem;
}

static TEST(a_ring_for_few_tokens_leaves_room_for_the_gather) {
    qk_context *context = offline_context("sm_90a");
    qk_op_desc desc = qk_op_desc_for(4096, 14336, QK_UINT4, QK_F16);
    desc.flags = QK_OP_ACT_ORDER;
    desc.backend = QK_BACKEND_WGMMA;
    qk_op *op = NULL;
    OK(qk_op_create(context, &desc, &op));
    const qk_problem *problem = qk_op_problem(op);
    const int64_t room = qk_op_target(op)->shared_bytes - qk_gather_shared_bytes(problem) - QK_BLOCK_RESERVED_BYTES;
    qk_plan plans[QK_MAX_CANDIDATES];
    const int count = qk_list_candidates(problem, qk_op_target(op), 132, 16, plans);
    assert_true(count > 0);
    const qk_packing packing = qk_packing_of(problem);
    for (int i = 0; i < count; i++) assert_true(qk_shared_bytes(problem, &packing, &plans[i]) <= room);
    qk_op_destroy(op);
    qk_context_destroy(context);
}

static qk_demand chosen_demand(int64_t n, int64_t k, int64_t m) {
    const qk_target target = hopper();
    const qk_problem problem = problem_of(qk_op_desc_for(n, k, QK_UINT4, QK_F16));
    const qk_plan plan = qk_choose_plan(&problem, &target, 132, m, QK_MAX_SPLIT);
    return qk_demand_of(&problem, &target, 132, &plan, m);
}

/* On an H100, plans with spare places whose blocks nearly all fit beside a like launch took 35% and 14% longer. */
static TEST(a_few_queued_blocks_count_as_crowding) {
    const qk_demand demands[] = {chosen_demand(5120, 8192, 8), chosen_demand(3072, 8192, 16)};
    for (size_t i = 0; i < QK_COUNT_OF(demands); i++)
        assert_false(demands[i].places > demands[i].most && demands[i].room < 1);
}

/* Tiles of 96 tokens fit this M exactly, but on an H100 their three waves took up to 31% longer. */
static TEST(a_layer_far_larger_than_l2_gets_persistent_blocks) {
    for (int64_t k = 28672; k <= 40960; k += 4096) assert_true(chosen_demand(7168, k, 672).persistent);
}

/* A single wave took 12% longer here on an H100. */
static TEST(few_tokens_may_take_several_waves_of_a_large_layer) {
    assert_true(chosen_demand(18560, 20736, 56).full_waves > 0);
}

/* With tiles of 128 tokens or more, such layers took up to twice as long on an H100. */
static TEST(a_thin_layer_keeps_low_tiles_for_many_tokens) {
    for (int64_t n = 64; n <= 256; n += 64)
        for (int64_t m = 1088; m <= 1536; m += 64) assert_true(chosen_demand(n, 1024, m).tokens <= 64);
}

static TEST(the_open_bucket_offers_its_tiling_at_any_m) {
    const qk_target target = hopper();
    const qk_problem problem = problem_of(qk_op_desc_for(64, 1024, QK_UINT4, QK_F16));
    const int64_t top = qk_bucket_top(&problem, qk_bucket_count(&problem) - 1);
    const qk_plan routed = qk_choose_plan(&problem, &target, 132, top, QK_MAX_SPLIT);
    qk_plan plans[QK_MAX_CANDIDATES];
    int alike = 0;
    for (int i = qk_list_candidates(&problem, &target, 132, 10 * top, plans); i-- > 0;)
        alike += qk_tiling_equal(&plans[i].tiling, &routed.tiling);
    assert_true(alike > 0);
}

static TEST(a_large_x_is_not_expected_faster_than_memory_gives_it) {
    const double peak_megabytes_a_microsecond = 3.35;
    for (int64_t k = 4096; k <= 16384; k *= 2) {
        const qk_demand demand = chosen_demand(128, k, 8192);
        assert_true(qk_corrected(&demand, qk_estimate_of(&demand)) > demand.x_megabytes / peak_megabytes_a_microsecond);
    }
}

/* On an H100 they took 25.4 microseconds here, and one warpgroup 21.7. */
static TEST(a_batch_invariant_op_has_no_low_tile_of_two_warpgroups) {
    const qk_target target = hopper();
    qk_op_desc desc = qk_op_desc_for(28672, 4096, QK_UINT4, QK_F16);
    desc.flags = QK_OP_BATCH_INVARIANT;
    qk_problem problem = problem_of(desc);
    OK(qk_choose_backend(&problem, &target));
    assert_int_equal(qk_choose_plan(&problem, &target, 132, 16, QK_MAX_SPLIT).tiling.n_warps, 4);
}

static TEST(pairs_split_only_a_half_empty_last_wave) {
    static const struct {
        int tiles, sm_count, split;
        uint32_t flags;
        int whole, places, blocks;
    } launches[] = {{448, 132, 2, 0, 396, 500, 132},
                    {198, 132, 2, 0, 132, 264, 132},
                    {165, 132, 2, 0, 132, 264, 132},
                    {166, 132, 2, 0, 132, 200, 132},
                    {199, 132, 2, 0, 199, 199, 132},
                    {264, 132, 2, 0, 264, 264, 132},
                    {132, 132, 2, 0, 0, 264, 264},
                    {133, 133, 2, 0, 132, 136, 132},
                    {5, 1, 2, 0, 0, 10, 10},
                    {160, 132, 3, 0, 0, 480, 480},
                    {20, 132, 2, 0, 0, 40, 40},
                    {160, 133, 1, 0, 160, 160, 133},
                    {160, 132, 2, QK_OP_BATCH_INVARIANT, 0, 320, 320}};
    for (size_t i = 0; i < QK_COUNT_OF(launches); i++) {
        qk_op_desc desc = qk_op_desc_for(launches[i].tiles * INT64_C(128), 4096, QK_UINT4, QK_F16);
        desc.flags = launches[i].flags;
        const qk_problem problem = problem_of(desc);
        const qk_plan plan = {{.tokens = 256, .strips = 1, .n_warps = 8, .k_warps = 1}, launches[i].split, 3, 1};
        const qk_grid_order order = qk_grid_order_of(&problem, &plan, launches[i].sm_count, 256);
        assert_int_equal(order.whole_places, launches[i].whole);
        assert_int_equal(order.places, launches[i].places);
        assert_int_equal(qk_launched_blocks(&problem, &plan, launches[i].sm_count, 256), launches[i].blocks);
    }
}

static const qk_tiling abreast = {.tokens = 16, .strips = 1, .n_warps = 4, .k_warps = 1, .abreast = true};

static TEST(pairs_of_teams_abreast_share_the_tiles_that_are_left) {
    static const struct {
        int tiles, sm_count, teams, split;
        int whole, places, blocks;
    } launches[] = {{448, 132, 4, 2, 396, 500, 132}, {462, 132, 4, 2, 396, 528, 132}, {463, 132, 4, 2, 402, 524, 134},
                    {448, 133, 4, 2, 396, 500, 132}, {300, 132, 4, 2, 300, 300, 132}, {448, 132, 3, 1, 300, 448, 150},
                    {448, 132, 1, 2, 0, 896, 896},   {1, 132, 4, 2, 1, 1, 2}};
    for (size_t i = 0; i < QK_COUNT_OF(launches); i++) {
        const qk_problem problem = problem_of(qk_op_desc_for(launches[i].tiles * INT64_C(64), 4096, QK_UINT2, QK_F16));
        const qk_plan plan = {abreast, launches[i].split, 3, launches[i].teams};
        const qk_grid_order order = qk_grid_order_of(&problem, &plan, launches[i].sm_count, 16);
        assert_int_equal(order.whole_places, launches[i].whole);
        assert_int_equal(order.places, launches[i].places);
        assert_int_equal(qk_launched_blocks(&problem, &plan, launches[i].sm_count, 16), launches[i].blocks);
    }
}

static TEST(teams_stand_abreast_only_where_that_saves_half_a_tile) {
    static const struct {
        qk_type weight;
        int n, k, m, max_split, abreast;
    } layers[] = {
        {QK_UINT2, 28672, 4096, 8, 8, 4},  {QK_UINT3, 28672, 4096, 32, 8, 4}, {QK_UINT2, 18944, 3584, 16, 8, 3},
        {QK_UINT2, 18944, 3584, 8, 8, 0},  {QK_UINT2, 22016, 4096, 16, 8, 0}, {QK_UINT2, 32000, 4096, 16, 8, 0},
        {QK_UINT2, 12288, 4096, 16, 8, 0}, {QK_UINT2, 28672, 1024, 16, 8, 0}, {QK_UINT2, 28672, 4096, 40, 8, 0},
        {QK_UINT2, 28672, 4096, 16, 1, 0}, {QK_UINT4, 28672, 4096, 16, 8, 0}};
    const qk_target target = hopper();
    for (size_t i = 0; i < QK_COUNT_OF(layers); i++) {
        const qk_problem problem = problem_of(qk_op_desc_for(layers[i].n, layers[i].k, layers[i].weight, QK_F16));
        const qk_plan plan = qk_choose_plan(&problem, &target, 132, layers[i].m, layers[i].max_split);
        assert_int_equal(plan.tiling.abreast ? plan.teams : 0, layers[i].abreast);
    }
}

static qk_problem wide_uint2(uint64_t flags, int64_t experts) {
    qk_op_desc desc = qk_op_desc_for(28672, 4096, QK_UINT2, QK_F16);
    desc.flags = flags;
    desc.experts = experts;
    return problem_of(desc);
}

static TEST(some_ops_have_no_teams_abreast) {
    const qk_target target = hopper();
    const qk_problem plain = wide_uint2(0, 0), ordered = wide_uint2(QK_OP_ACT_ORDER, 0);
    const qk_problem invariant = wide_uint2(QK_OP_BATCH_INVARIANT, 0), mixture = wide_uint2(0, 8);
    const qk_plan plan = {abreast, 2, 3, 3};
    assert_null(qk_plan_fault(&plain, &target, &plan, 16));
    assert_non_null(qk_plan_fault(&invariant, &target, &plan, 16));
    assert_non_null(qk_plan_fault(&mixture, &target, &plan, 16));
    assert_false(qk_choose_plan(&ordered, &target, 132, 32, QK_MAX_SPLIT).tiling.abreast);
    for (int64_t m = 8; m <= 512; m *= 2) /* as a stand-in */
        assert_int_equal(qk_choose_for_tiling(&plain, &target, 132, m, QK_MAX_SPLIT, &abreast).teams, 1);
}

static TEST(teams_abreast_need_no_part_of_k_each) {
    const qk_target target = hopper();
    const qk_problem problem = problem_of(qk_op_desc_for(28672, 512, QK_UINT2, QK_F16));
    const qk_packing packing = qk_packing_of(&problem);
    const qk_plan plan = {abreast, 2, 3, 4};
    assert_null(qk_plan_fault(&problem, &target, &plan, 16));
    const qk_heads heads = qk_pace_of(&problem, &packing, &target, &plan, 132, 132, true).heads;
    assert_int_equal(heads.count, packing.n_tiles);
    assert_int_equal(heads.spacing, packing.k_tiles << 16);
}

/* Codes that are not prefetched load more early, but narrow ones hold back where three teams fill an SM. */
static TEST(the_pace_follows_the_codes_and_the_teams) {
    static const struct {
        qk_type weight, activation;
        int teams, stages, used_stages, early_steps;
    } launches[] = {{QK_UINT2, QK_F16, 3, 6, 3, 1},   {QK_UINT3, QK_F16, 3, 6, 3, 1}, {QK_UINT4, QK_F16, 3, 6, 6, 2},
                    {QK_UINT2, QK_F16, 2, 9, 9, 2},   {QK_UINT2, QK_F16, 2, 3, 3, 2}, {QK_UINT3, QK_F16, 2, 3, 3, 1},
                    {QK_UINT2, QK_INT8, 3, 16, 6, 2}, {QK_UINT2, QK_INT8, 3, 8, 8, 2}};
    const qk_target target = hopper();
    const qk_tiling tiling = {.tokens = 8, .strips = 1, .n_warps = 4, .k_warps = 1};
    for (size_t i = 0; i < QK_COUNT_OF(launches); i++) {
        qk_op_desc desc = qk_op_desc_for(4096, 14336, launches[i].weight, launches[i].activation);
        if (launches[i].activation == QK_INT8) desc.group_size = QK_WHOLE_ROW; /* six teams then fit an SM */
        const qk_problem problem = problem_of(desc);
        const qk_packing packing = qk_packing_of(&problem);
        qk_plan plan = {tiling, 2, launches[i].stages, launches[i].teams};
        plan.tiling.scale_on_sums = launches[i].activation == QK_F16;
        const qk_pace pace = qk_pace_of(&problem, &packing, &target, &plan, 128, 132, true);
        assert_int_equal(pace.stages, launches[i].used_stages);
        assert_int_equal(pace.early_steps, launches[i].early_steps);
    }
}

static TEST(bands_are_even_and_near_their_best_height) {
    static const struct {
        qk_type activation;
        int m, band_tiles, last_band_tiles;
    } launches[] = {{QK_F16, 1, 1, 1},    {QK_F16, 1280, 5, 5}, {QK_F16, 1281, 3, 3},
                    {QK_F16, 1792, 4, 3}, {QK_F16, 4096, 4, 4}, {QK_INT8, 4096, 8, 8}};
    for (size_t i = 0; i < QK_COUNT_OF(launches); i++) {
        const qk_problem problem = problem_of(qk_op_desc_for(8192, 8192, QK_UINT4, launches[i].activation));
        const qk_plan plan = {{.tokens = 256, .strips = 1, .n_warps = 8, .k_warps = 1}, 1, 3, 1};
        const qk_grid_order order = qk_grid_order_of(&problem, &plan, 132, launches[i].m);
        assert_int_equal(order.band_tiles.value, launches[i].band_tiles);
        assert_int_equal(order.last_band_tiles.value, launches[i].last_band_tiles);
    }
}

static TEST(the_narrowest_codes_are_not_prefetched) {
    const qk_target target = hopper();
    for (qk_type weight = QK_UINT1; weight <= QK_UINT4; weight++) {
        const qk_problem problem = problem_of(qk_op_desc_for(4096, 14336, weight, QK_F16));
        const qk_packing packing = qk_packing_of(&problem);
        const qk_plan plan = {{.tokens = 16, .strips = 1, .n_warps = 4, .k_warps = 1}, 2, 3, 2};
        const qk_pace pace = qk_pace_of(&problem, &packing, &target, &plan, 128, 132, true);
        assert_int_equal(pace.prefetched_tiles > 0, weight > QK_UINT2);
    }
}

static TEST(very_long_launches_do_not_split_their_last_wave) {
    const qk_target target = hopper();
    const qk_problem problem = problem_of(qk_op_desc_for(57344, 8192, QK_UINT4, QK_F16));
    for (int64_t m = 4096; m <= 11264; m += 256)
        assert_int_equal(qk_choose_plan(&problem, &target, 132, m, QK_MAX_SPLIT).split, 1);
}

static TEST(the_prices_choose_for_launches_longer_than_the_sweeps) {
    const qk_target target = hopper();
    qk_op_desc desc = qk_op_desc_for(57344, 8192, QK_UINT4, QK_INT8);
    desc.group_size = -1;
    const qk_problem problem = problem_of(desc);
    for (int64_t m = 2048; m <= 11264; m += 512) {
        const qk_plan chosen = qk_choose_plan(&problem, &target, 132, m, QK_MAX_SPLIT);
        const double estimate = qk_estimate(&problem, &target, 132, &chosen, m);
        qk_plan plans[QK_MAX_CANDIDATES];
        const int count = qk_list_candidates(&problem, &target, 132, m, plans);
        for (int i = 0; i < count; i++) assert_true(estimate <= qk_estimate(&problem, &target, 132, &plans[i], m));
    }
}

static TEST(tilings_that_no_kernel_suits_are_refused) {
    static const struct {
        int tokens, strips, n_warps;
        bool abreast;
        const char *fault;
    } rows[] = {{16, 4, 4, false, "strips must be 1 or 2"},
                {96, 1, 12, false, "n_warps must be 4 or 8"},
                {256, 1, 4, false, "so large a tile needs 8 warps"},
                {128, 2, 4, false, "so large a tile needs 8 warps"},
                {16, 1, 8, true, "only low tiles of 4 warps can stand abreast"},
                {64, 1, 4, true, "only low tiles of 4 warps can stand abreast"}};
    const qk_target target = hopper();
    const qk_problem problem = problem_of(qk_op_desc_for(4096, 4096, QK_UINT4, QK_F16));
    for (size_t i = 0; i < QK_COUNT_OF(rows); i++) {
        const qk_plan plan = {
            {rows[i].tokens, rows[i].strips, rows[i].n_warps, .k_warps = 1, .abreast = rows[i].abreast}, 1, 2, 1};
        assert_string_equal(qk_plan_fault(&problem, &target, &plan, 1), rows[i].fault);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_ring_for_few_tokens_leaves_room_for_the_gather),
                                       cmocka_unit_test(a_few_queued_blocks_count_as_crowding),
                                       cmocka_unit_test(a_layer_far_larger_than_l2_gets_persistent_blocks),
                                       cmocka_unit_test(few_tokens_may_take_several_waves_of_a_large_layer),
                                       cmocka_unit_test(a_thin_layer_keeps_low_tiles_for_many_tokens),
                                       cmocka_unit_test(the_open_bucket_offers_its_tiling_at_any_m),
                                       cmocka_unit_test(a_large_x_is_not_expected_faster_than_memory_gives_it),
                                       cmocka_unit_test(a_batch_invariant_op_has_no_low_tile_of_two_warpgroups),
                                       cmocka_unit_test(pairs_split_only_a_half_empty_last_wave),
                                       cmocka_unit_test(pairs_of_teams_abreast_share_the_tiles_that_are_left),
                                       cmocka_unit_test(teams_stand_abreast_only_where_that_saves_half_a_tile),
                                       cmocka_unit_test(some_ops_have_no_teams_abreast),
                                       cmocka_unit_test(teams_abreast_need_no_part_of_k_each),
                                       cmocka_unit_test(the_pace_follows_the_codes_and_the_teams),
                                       cmocka_unit_test(bands_are_even_and_near_their_best_height),
                                       cmocka_unit_test(the_narrowest_codes_are_not_prefetched),
                                       cmocka_unit_test(very_long_launches_do_not_split_their_last_wave),
                                       cmocka_unit_test(the_prices_choose_for_launches_longer_than_the_sweeps),
                                       cmocka_unit_test(tilings_that_no_kernel_suits_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
