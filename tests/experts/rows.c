/* Products whose rows are already grouped. */
#include "rig.h"

#include "plan/geometry.h"

enum { N = 72, K = 264, MOST_EXPERTS = 512 };

static qk_bank *usual_bank(int loop, int64_t experts) {
    const qk_op_desc desc = expert_desc(&usual_format, rig.backends[loop], experts, N, K);
    return new_bank(&desc, usual_format.layout, true);
}

/* One expert in `one_in` has from 1 to `most` rows, and so does the last. */
static int32_t random_offsets(int64_t experts, int one_in, int most, int32_t *offsets) {
    qk_random random = {(uint64_t)experts};
    offsets[0] = 0;
    for (int64_t expert = 0; expert < experts; expert++) {
        const bool busy = expert == experts - 1 || qk_random_between(&random, 1, one_in) == 1;
        offsets[expert + 1] = offsets[expert] + (busy ? (int32_t)qk_random_between(&random, 1, most) : 0);
    }
    return offsets[experts];
}

/* A warp looks through 128 experts at a time. */
TEST(one_to_512_experts) {
    static const int64_t counts[] = {1, 2, 33, 128, 129, MOST_EXPERTS};
    int32_t offsets[MOST_EXPERTS + 1];
    for (int loop = 0; loop < rig.backend_count; loop++) {
        for (size_t i = 0; i < QK_COUNT_OF(counts); i++) {
            const qk_bank *bank = usual_bank(loop, counts[i]);
            const qk_bank_case sparse = {random_offsets(counts[i], 16, 7, offsets), offsets, .awkward = i % 2};
            check_rows(bank, &sparse, "a few busy experts");
            if (rig.brief) continue;
            const qk_bank_case dense = {random_offsets(counts[i], 1, 14, offsets), offsets, .awkward = !(i % 2)};
            check_rows(bank, &dense, "every expert busy");
        }
        release_all(state);
    }
}

TEST(empty_and_crowded_experts) {
    static const int32_t routings[][6] = {{0, 35, 35, 35, 35, 35}, {0, 0, 0, 35, 35, 35},  {0, 0, 0, 0, 0, 35},
                                          {0, 0, 0, 0, 0, 0},      {0, 8, 24, 24, 25, 34}, {3, 4, 5, 6, 7, 8}};
    for (int loop = 0; loop < rig.backend_count; loop++) {
        const qk_bank *bank = usual_bank(loop, 5);
        for (size_t i = 0; i < QK_COUNT_OF(routings); i++)
            check_rows(bank, &(qk_bank_case){35, routings[i], .awkward = i % 2}, "lopsided offsets");
    }
}

TEST(padded_batches) {
    static const int32_t counts[] = {7, 0, 1, 6, 7}, none[5] = {0};
    for (int loop = 0; loop < rig.backend_count; loop++) {
        const qk_bank *bank = usual_bank(loop, 5);
        check_rows(bank, &(qk_bank_case){35, counts, true, true, NULL}, "counts");
        check_rows(bank, &(qk_bank_case){35, none, true, false, NULL}, "counts of 0");
        check_rows(bank, &(qk_bank_case){35, NULL, true, false, NULL}, "a full batch");
        if (!rig.brief) check_rows(bank, &(qk_bank_case){1505, NULL, true, true, NULL}, "a tall batch");
    }
}

/* On the simulator any access outside a buffer is a fault. */
TEST(bad_offsets_and_counts) {
    static const int32_t offsets[][6] = {{0, 5, 20, 36, 1000, INT32_MAX},
                                         {INT32_MIN, -1, 3, 9, 9, 12},
                                         {35, 30, 20, 10, 5, 0},
                                         {0, 35, 0, 35, 0, 35},
                                         {0, 20, 10, 30, 25, 33},
                                         {INT32_MAX, INT32_MIN, INT32_MAX, -1, 4, 2},
                                         {20, 30, 5, 9, -7, 3}};
    static const int32_t counts[] = {8, -1, INT32_MAX, INT32_MIN, 3};
    qk_format reordered = usual_format;
    reordered.flags = QK_OP_ACT_ORDER;
    for (int i = 0; i <= rig.backend_count; i++) {
        const qk_op_desc desc = expert_desc(i < rig.backend_count ? &usual_format : &reordered,
                                            rig.backends[i < rig.backend_count ? i : 0], 5, N, K);
        const qk_bank *bank = new_bank(&desc, QK_LAYOUT_GPTQ, true);
        for (size_t j = 0; j < QK_COUNT_OF(offsets); j++)
            check_rows(bank, &(qk_bank_case){35, offsets[j], .awkward = j % 2}, "bad offsets");
        check_rows(bank, &(qk_bank_case){35, counts, true, true, NULL}, "bad counts");
    }
}

/* Each expert ends just before, at or just after the end of a tile, and then of each lower height that a tile has. */
static void check_tiling(const qk_bank *bank, const qk_plan *plan) {
    const int32_t height = plan->tiling.tokens;
    const int32_t offsets[] = {0, height + 1, height + 1, 2 * height + 1, 2 * height + 2, 3 * height + 1};
    check_rows(bank, &(qk_bank_case){offsets[5] + 2, offsets, false, plan->split > 1, plan}, "a given plan");
    for (int32_t low = qk_lowest_height(qk_op_problem(bank->op), &plan->tiling); low < height; low *= 2) {
        const int32_t tails[] = {0, low, low, height + 2 * low + 1, height + 2 * low + 1, height + 3 * low};
        check_rows(bank, &(qk_bank_case){tails[5], tails, false, plan->split > 1, plan}, "short tiles");
    }
}

/* A brief run takes the first tiling and the last. */
static int list_plans(const qk_op *op, qk_plan *plans) {
    const qk_problem *problem = qk_op_problem(op);
    qk_tiling_range tilings[QK_MAX_TILINGS];
    const int count = qk_list_tilings(problem, &rig.target, tilings);
    int listed = 0;
    for (int i = 0; i < count; i++) {
        const qk_tiling *tiling = &tilings[i].tiling;
        if (rig.brief && i != 0 && i != count - 1) continue;
        for (int split = 1; split <= 3; split++) {
            const int teams = split == 2 && qk_tiling_has_teams(tiling) ? 2 : 1;
            plans[listed] = (qk_plan){*tiling, split, tiling->stages ? tiling->stages : 2, teams};
            listed += !qk_plan_fault(problem, &rig.target, &plans[listed], 3 * tiling->tokens + 3);
        }
    }
    return listed;
}

TEST(tilings_and_splits) {
    qk_plan plans[2][3 * QK_MAX_TILINGS];
    qk_op_desc descs[2];
    int counts[2] = {0};
    for (int loop = 0; loop < rig.backend_count; loop++) {
        /* On a GPU, or with few SMs, that is more tiles than blocks fit at once. */
        descs[loop] = expert_desc(&usual_format, rig.backends[loop], 5, rig.gpu.simulated ? 2 * N : 12008, K + 128);
        counts[loop] = list_plans(new_op(&descs[loop]), plans[loop]);
        assert_true(counts[loop] >= 2);
        for (int i = 0; i < counts[loop]; i++) will_launch(&descs[loop], 1, &plans[loop][i]);
    }
    compile_noted();
    for (int loop = 0; loop < rig.backend_count; loop++) {
        const qk_bank *bank = new_bank(&descs[loop], usual_format.layout, true);
        for (int i = 0; i < counts[loop]; i++) check_tiling(bank, &plans[loop][i]);
    }
}

/* Rows of y are whole chunks. Where K is split the same kernels store y themselves. */
TEST(tilings_with_couriers) {
    if (rig.backends[0] != QK_BACKEND_WGMMA) skip();
    qk_op_desc desc = expert_desc(&usual_format, QK_BACKEND_WGMMA, 5, rig.gpu.simulated ? 2 * N : 12016, K);
    desc.gate = QK_GATE_SILU;
    const qk_op *op = new_op(&desc);
    qk_plan plans[3 * QK_MAX_TILINGS];
    int count = 0;
    for (int i = 0, listed = list_plans(op, plans); i < listed; i++)
        if (qk_tiling_has_couriers(qk_op_problem(op), &plans[i].tiling) && plans[i].split <= 2)
            plans[count++] = plans[i];
    assert_true(count >= 1);
    for (int i = 0; i < count; i++) will_launch(&desc, 1, &plans[i]);
    compile_noted();
    const qk_bank *bank = new_bank(&desc, usual_format.layout, true);
    for (int i = 0; i < count; i++) check_tiling(bank, &plans[i]);
    static const int32_t bad_offsets[] = {INT32_MIN, 30, 5, 9, INT32_MAX, 3};
    check_rows(bank, &(qk_bank_case){35, bad_offsets, .plan = &plans[0]}, "bad offsets");
}

/* Only the one busy expert's weights exist, so the simulator would see a read of any other's. */
TEST(idle_experts_are_not_read) {
    static const int32_t offsets[] = {0, 0, 0, 9, 9, 9};
    if (!rig.gpu.simulated) skip();
    for (int loop = 0; loop < rig.backend_count; loop++) {
        qk_bank alone = *usual_bank(loop, 5);
        const size_t stride = qk_expert_stride(alone.op);
        void *weights = NULL;
        assert_int_equal(qk_packed_size(alone.op), 5 * stride);
        OK(qk_gpu_allocate(&rig.gpu, stride, &weights));
        OK(qk_gpu_copy(&rig.gpu, weights, alone.packed.data + 2 * stride, stride));
        alone.packed.data = (unsigned char *)weights - 2 * stride;
        check_rows(&alone, &(qk_bank_case){.m = 12, .bounds = offsets}, "one expert's weights");
        qk_gpu_free(&rig.gpu, weights);
    }
}

TEST(an_expert_unpacks) {
    const qk_bank *bank = usual_bank(0, 3);
    qk_layer plain;
    qk_verdict verdict = {0};
    static unsigned char codes[N * K];
    void *device = NULL;
    OK(qk_bank_check_dequantize(bank, 1, &verdict));
    if (verdict.failed) FAIL("%s", verdict.why);
    OK(qk_gpu_allocate(&rig.gpu, sizeof codes, &device));
    const qk_source to = qk_source_for(QK_LAYOUT_PLAIN, device, NULL, NULL);
    OK(qk_unpack_expert(bank->op, 2, bank->packed.data, &to, rig.gpu.stream));
    OK(qk_gpu_download(&rig.gpu, codes, device, sizeof codes));
    OK(qk_layer_convert(&bank->layers[2], QK_LAYOUT_PLAIN, &plain));
    assert_memory_equal(codes, plain.codes, sizeof codes);
    qk_layer_free(&plain);
    qk_gpu_free(&rig.gpu, device);
}
