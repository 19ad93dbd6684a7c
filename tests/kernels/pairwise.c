#include "pairwise.h"

#include "base/integers.h"
#include "harness/random.h"
#include "support.h"

/* What the two values mean depends on the factor. */
typedef struct choice {
    int kind, first, second;
} choice;

enum { PAIRS = 1, ORDERED = -2, SHARD = -3, BIAS_AND_SCALAR = 4 };

// clang-format off
static const choice codes[] = {
    {0, QK_UINT1, 0}, {0, QK_UINT2, 0}, {0, QK_UINT3, 0}, {0, QK_UINT4, 0},
    {1, QK_UINT5, 0}, {1, QK_UINT6, 0}, {1, QK_UINT7, 0}, {1, QK_UINT8, 0},
    {2, QK_INT2, 0}, {2, QK_INT3, 0}, {2, QK_INT4, 0},
    {3, QK_INT5, 0}, {3, QK_INT6, 0}, {3, QK_INT7, 0}, {3, QK_INT8, 0},
    {4, QK_INT1, 0}, {4, QK_TERNARY, 0},
    {5, QK_E4M3, 0}, {5, QK_E5M2, 0},
    {6, QK_E2M3, 0}, {6, QK_E3M2, 0}, {6, QK_E2M1, 0},
    {7, QK_LUT1, 0}, {7, QK_LUT2, 0}, {7, QK_LUT3, 0}, {7, QK_LUT4, 0}, {7, QK_LUT8, 0}, {7, QK_NF4, 0},
    {7, QK_IQ4_NL, 0}, {7, QK_LUT2, PAIRS}, {7, QK_LUT4, PAIRS}};
static const choice scales[] = {
    {0, QK_F16, 0}, {1, QK_BF16, 0}, {2, QK_F32, 0}, {3, QK_E4M3, 0}, {4, QK_E8M0, 0}, {5, QK_TYPE_NONE, 0},
    {6, QK_UINT4, 0}, {6, QK_UINT6, 0}, {6, QK_INT6, 0}, {6, QK_INT8, 0}, {7, QK_LUT8, 0}};
/* The group's size, and its channels or a kind of act-order. */
static const choice groups[] = {
    {0, 16, 1}, {1, 32, 1}, {2, 64, 1}, {3, 128, 1}, {3, 256, 1}, {3, 384, 1},
    {4, QK_WHOLE_ROW, 1}, {4, QK_WHOLE_ROW, QK_ALL_CHANNELS}, {5, 128, 128}, {5, 32, 24},
    {6, 128, ORDERED}, {6, 64, ORDERED}, {6, 32, SHARD}, {6, 256, SHARD}};
static const choice activations[] = {
    {0, QK_F16, QK_X_SCALES_NONE}, {1, QK_BF16, QK_X_SCALES_NONE},
    {2, QK_INT8, QK_X_SCALES_NONE}, {2, QK_INT8, QK_X_SCALES_TENSOR}, {2, QK_INT8, QK_X_SCALES_TOKEN},
    {3, QK_INT8, QK_X_SCALES_BLOCK},
    {4, QK_E4M3, QK_X_SCALES_NONE}, {4, QK_E4M3, QK_X_SCALES_TENSOR}, {4, QK_E4M3, QK_X_SCALES_TOKEN},
    {5, QK_E4M3, QK_X_SCALES_BLOCK}};
static const choice zeros[] = {
    {0, QK_ZEROS_NONE, 0}, {1, QK_ZEROS_CONSTANT, 0}, {1, QK_ZEROS_CONSTANT, -1}, {2, QK_ZEROS_INT, 0},
    {3, QK_ZEROS_FLOAT, 0}, {4, QK_ZEROS_OFFSET, 0}};
/* The gate, and a residual or a bias with a scalar. */
static const choice epilogues[] = {
    {0, QK_GATE_NONE, 0}, {1, QK_GATE_NONE, BIAS_AND_SCALAR}, {2, QK_GATE_NONE, QK_RESIDUAL_APART},
    {2, QK_GATE_NONE, QK_RESIDUAL_IN_PLACE | BIAS_AND_SCALAR},
    {3, QK_GATE_SILU, 0}, {3, QK_GATE_SILU, QK_RESIDUAL_IN_PLACE | BIAS_AND_SCALAR}, {3, QK_GATE_CLAMPED, 0},
    {4, QK_GATE_GELU, QK_RESIDUAL_APART}, {4, QK_GATE_GELU_TANH, BIAS_AND_SCALAR}};
static const choice outputs[] = {{0, QK_F16, 0}, {1, QK_BF16, 0}, {2, QK_F32, 0}, {3, QK_INT32, 0}};
// clang-format on

/* The two with the most kinds come first, as their pairs are the hardest to fit in. */
enum { CODE, SCALE, GROUP, ACTIVATION, ZERO, EPILOGUE, OUTPUT, FACTORS, MOST_CHOICES = 32 };

static const struct {
    const choice *choices;
    int count;
} factors[FACTORS] = {{codes, QK_COUNT_OF(codes)},    {scales, QK_COUNT_OF(scales)},
                      {groups, QK_COUNT_OF(groups)},  {activations, QK_COUNT_OF(activations)},
                      {zeros, QK_COUNT_OF(zeros)},    {epilogues, QK_COUNT_OF(epilogues)},
                      {outputs, QK_COUNT_OF(outputs)}};

typedef struct pick {
    uint8_t of[FACTORS];
} pick;

typedef struct covering {
    bool every_choice;
    int64_t n, k;
    pick *valid;
    size_t valid_count;
    /* Pairs that no layer of the list has yet. A factor paired with itself stands for one choice. */
    bool open[FACTORS][FACTORS][MOST_CHOICES][MOST_CHOICES];
    int uses[FACTORS][MOST_CHOICES];
} covering;

static const choice *chosen(const pick *from, int factor) { return &factors[factor].choices[from->of[factor]]; }

static combination combine(const covering *work, const pick *from) {
    const choice *group = chosen(from, GROUP), *epilogue = chosen(from, EPILOGUE);
    qk_op_desc desc =
        qk_op_desc_for(work->n, work->k, (qk_type)chosen(from, CODE)->first, (qk_type)chosen(from, ACTIVATION)->first);
    desc.x_scales = (qk_x_scales)chosen(from, ACTIVATION)->second;
    desc.scale_type = (qk_type)chosen(from, SCALE)->first;
    desc.zeros = (qk_zeros)chosen(from, ZERO)->first;
    desc.zero += chosen(from, ZERO)->second;
    desc.output = (qk_type)chosen(from, OUTPUT)->first;
    desc.gate = (qk_gate)epilogue->first;
    desc.group_size = group->first;
    if (group->second > ORDERED) desc.group_channels = group->second;
    else desc.flags |= QK_OP_ACT_ORDER;
    if (group->second == SHARD) desc.group_count = 3 * qk_ceil_div(desc.k, desc.group_size);
    if (chosen(from, CODE)->second == PAIRS) desc.flags |= QK_OP_PAIR_TABLE;
    const bool biased = epilogue->second & BIAS_AND_SCALAR;
    return (combination){
        desc, {.bias = biased, .scalar = biased, .residual = (qk_residual)(epilogue->second % BIAS_AND_SCALAR)}};
}

/* Choices that the op would drop, or take for others, do not count as made. */
static bool is_valid(const covering *work, const pick *from) {
    const combination made = combine(work, from);
    qk_problem problem;
    if (made.desc.zeros == QK_ZEROS_CONSTANT && made.desc.zero == 0) return false;
    if (made.desc.scale_type == QK_TYPE_NONE && made.desc.group_channels != QK_ALL_CHANNELS) return false;
    if (made.desc.output == QK_INT32 && chosen(from, EPILOGUE)->second) return false;
    return qk_problem_from_desc(&made.desc, &problem) == QK_OK;
}

static int level(const covering *work, const pick *from, int factor, int other) {
    return work->every_choice || factor == other ? from->of[factor] : chosen(from, factor)->kind;
}

static bool *pair_of(covering *work, const pick *from, int a, int b) {
    return &work->open[a][b][level(work, from, a, b)][level(work, from, b, a)];
}

static void mark_pairs(covering *work, const pick *from, bool open) {
    for (int a = 0; a < FACTORS; a++)
        for (int b = a; b < FACTORS; b++) *pair_of(work, from, a, b) = open;
}

/* A layer that cannot have the plainest epilogue and output can have no other. */
static void list_valid(covering *work) {
    const int endings = factors[EPILOGUE].count * factors[OUTPUT].count;
    int count = 1;
    for (int factor = 0; factor < FACTORS; factor++) count *= factors[factor].count;
    work->valid = calloc((size_t)count, sizeof *work->valid);
    if (!work->valid) FAIL("no memory for %d combinations", count);
    for (int index = 0; index < count; index++) {
        pick next;
        for (int factor = FACTORS - 1, rest = index; factor >= 0; rest /= factors[factor--].count)
            next.of[factor] = (uint8_t)(rest % factors[factor].count);
        if (is_valid(work, &next)) {
            work->valid[work->valid_count++] = next;
            mark_pairs(work, &next, true);
        } else if (index % endings == 0) index += endings - 1;
    }
}

static int worth(covering *work, const pick *from) {
    int sum = 0;
    for (int a = 0; a < FACTORS; a++) {
        sum -= work->uses[a][from->of[a]];
        for (int b = a; b < FACTORS; b++) sum += 1000 * *pair_of(work, from, a, b);
    }
    return sum;
}

/* Of the layers that have this open pair, the one that closes the most others, and then uses the rarest choices. */
static const pick *best_with(covering *work, int a, int b, const bool *pair, qk_random *random) {
    const pick *best = NULL;
    int most = INT32_MIN, ties = 0;
    for (const pick *next = work->valid; next < work->valid + work->valid_count; next++) {
        if (pair_of(work, next, a, b) != pair) continue;
        const int value = worth(work, next);
        if (value < most) continue;
        ties = value > most ? 1 : ties + 1;
        most = value;
        if (qk_random_between(random, 1, ties) == 1) best = next;
    }
    return best;
}

static void close_pairs(covering *work, int a, int b, qk_random *random, combination *list, int *count) {
    for (int i = 0; i < MOST_CHOICES * MOST_CHOICES; i++) {
        const bool *pair = &work->open[a][b][i / MOST_CHOICES][i % MOST_CHOICES];
        if (!*pair) continue;
        const pick *best = best_with(work, a, b, pair, random);
        if (!best || *count == MOST_COMBINATIONS) FAIL("cannot cover every pair with %d layers", *count);
        mark_pairs(work, best, false);
        for (int factor = 0; factor < FACTORS; factor++) work->uses[factor][best->of[factor]]++;
        list[(*count)++] = combine(work, best);
    }
}

int cover_pairs(uint64_t seed, bool every_choice, int64_t n, int64_t k, combination list[MOST_COMBINATIONS]) {
    covering work = {.every_choice = every_choice, .n = n, .k = k};
    qk_random random = {seed};
    int count = 0;
    list_valid(&work);
    for (int a = 0; a < FACTORS; a++)
        for (int b = a + 1; b < FACTORS; b++) close_pairs(&work, a, b, &random, list, &count);
    for (int a = 0; a < FACTORS; a++) close_pairs(&work, a, a, &random, list, &count);
    free(work.valid);
    for (int factor = 0; factor < FACTORS; factor++)
        for (int i = 0; i < factors[factor].count; i++)
            if (!work.uses[factor][i]) FAIL("choice %d of factor %d is in no valid layer", i, factor);
    return count;
}
