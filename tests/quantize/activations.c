/* qk_quantize_x. */
#include "rig.h"

#include "base/integers.h"
#include "base/numbers.h"
#include "harness/random.h"
#include "harness/timing.h"
#include "harness/verdict.h"
#include "reference/values.h"

#include <float.h>
#include <math.h>

enum { BLOCK = 128, CHANNELS = 64 };

/* Small enough that some codes are clamped. */
static const float TENSOR_SCALE = 0.013F;

typedef struct trial {
    qk_op_desc desc;
    qk_op *op;
    qk_quantize_x_args args;
    int64_t span, row_scales; /* the activations under a scale, and the scales that a token has */
    uint16_t *x;              /* host; NaN between the rows */
} trial;

static double x_at(const trial *self, int64_t row, int64_t k) {
    return qk_load_float(self->args.type, self->x, (size_t)(row * self->args.x_stride + k));
}

static void set_x(trial *self, int64_t row, int64_t k, double value) {
    qk_store_float(self->args.type, self->x, (size_t)(row * self->args.x_stride + k), value);
}

static size_t x_bytes(const trial *self) {
    return (size_t)((self->args.m - 1) * self->args.x_stride + self->desc.k) * 2;
}
static size_t codes_bytes(const trial *self) { return (size_t)(self->args.m * self->args.codes_stride); }
static size_t scales_bytes(const trial *self) { return (size_t)(self->args.m * self->row_scales) * sizeof(float); }

/* Rows are `gap` elements further apart than they need be. Each has its largest value in another place. */
static trial new_trial(qk_type code, qk_x_scales scales, qk_type type, int64_t m, int64_t k, int64_t gap) {
    trial self = {.desc = qk_op_desc_for(CHANNELS, k, QK_INT4, code), .span = scales == QK_X_SCALES_BLOCK ? BLOCK : k};
    self.desc.x_scales = scales;
    self.desc.scale_type = QK_TYPE_NONE;
    self.desc.output = QK_F32;
    self.op = new_op(&self.desc);
    self.row_scales = scales >= QK_X_SCALES_TOKEN ? qk_ceil_div(k, self.span) : 0;
    self.args = qk_quantize_x_args_for(m, NULL, type, NULL, NULL);
    self.args.x_stride = k + gap;
    self.args.codes_stride = qk_round_up(k, 16) + gap;
    self.args.codes = new_output(codes_bytes(&self));
    self.args.scales =
        scales == QK_X_SCALES_TENSOR ? on_device(&TENSOR_SCALE, sizeof TENSOR_SCALE) : new_output(scales_bytes(&self));
    self.x = memset(new_zeros(x_bytes(&self)), QK_POISON, x_bytes(&self));
    qk_random random = {(uint64_t)k};
    for (int64_t row = 0; row < m; row++) {
        for (int64_t i = 0; i < k; i++)
            set_x(&self, row, i, ldexp(qk_random_real(&random), (int)((row + i / BLOCK) % 4)));
        set_x(&self, row, row ? qk_random_between(&random, 0, k - 1) : k - 1, qk_random_sign(&random) * 11);
    }
    return self;
}

static double largest_code(const trial *self) { return self->desc.activation == QK_INT8 ? 127 : 448; }

static float expected_scale(const trial *self, int64_t row, int64_t first) {
    if (!self->row_scales) return self->desc.x_scales ? TENSOR_SCALE : 1;
    double largest = 0;
    for (int64_t k = first; k < qk_min(first + self->span, self->desc.k); k++) {
        if (!isfinite(x_at(self, row, k))) return NAN;
        largest = fmax(largest, fabs(x_at(self, row, k)));
    }
    return fmaxf((float)(largest / largest_code(self)), FLT_MIN);
}

/* The kernel multiplies by the scale's inverse, and those two roundings may decide a near tie. */
static void check_code(const trial *self, int64_t row, int64_t k, float scale, uint8_t code) {
    const qk_type type = self->desc.activation;
    const double most = largest_code(self), got = qk_value_of(type, code);
    const double exact = isnan(scale) ? 0 : fmin(fmax(x_at(self, row, k) / scale, -most), most);
    if (got != qk_round_to(type, exact * (1 - 0x1p-22)) && got != qk_round_to(type, exact * (1 + 0x1p-22)))
        FAIL("%s code [%d,%d] is %g, for %.9g", qk_type_name(type), (int)row, (int)k, got, exact);
}

static void check_row(const trial *self, int64_t row, const uint8_t *codes, const float *scales) {
    const int64_t width = self->desc.k;
    for (int64_t first = 0; first < width; first += self->span) {
        const float scale = expected_scale(self, row, first),
                    got = self->row_scales ? scales[first / self->span] : scale;
        if (isnan(scale) ? !isnan(got) : got != scale)
            FAIL("the scale at [%d,%d] is %.9g, not %.9g", (int)row, (int)first, got, scale);
        for (int64_t k = first; k < qk_min(first + self->span, width); k++) check_code(self, row, k, scale, codes[k]);
    }
    for (int64_t k = width; k < self->args.codes_stride; k++)
        assert_int_equal(codes[k], k < qk_round_up(width, 16) ? 0 : QK_POISON);
}

static void run_and_check(trial *self, bool default_strides) {
    qk_quantize_x_args args = self->args;
    args.x = on_device(self->x, x_bytes(self));
    if (default_strides) args.x_stride = args.codes_stride = QK_AUTO;
    OK(qk_quantize_x(self->op, &args, rig.gpu.stream));
    const uint8_t *codes = on_host(args.codes, codes_bytes(self));
    const float *scales = on_host(args.scales, scales_bytes(self));
    for (int64_t row = 0; row < args.m; row++)
        check_row(self, row, codes + row * self->args.codes_stride, scales + row * self->row_scales);
}

static int code_types(void) { return rig.has_fp8 ? 2 : 1; }
static const qk_type CODE_TYPES[] = {QK_INT8, QK_E4M3};

/* The last is longer than what a block of threads keeps in registers. */
static TEST(codes_and_scales_match_the_cpu) {
    static const int64_t widths[] = {8, 128, 328, 2056, 16384 + 2056};
    for (int code = 0; code < code_types(); code++)
        for (qk_x_scales scales = QK_X_SCALES_NONE; scales <= QK_X_SCALES_BLOCK; scales++)
            for (size_t i = 0; i < QK_COUNT_OF(widths); i++) {
                const int64_t gap = i % 2 ? 48 : 0;
                trial self =
                    new_trial(CODE_TYPES[code], scales, (i + scales) % 2 ? QK_F16 : QK_BF16, 3, widths[i], gap);
                run_and_check(&self, gap == 0);
            }
}

static TEST(an_odd_row_affects_no_other) {
    for (int i = 0; i < 4 * code_types(); i++) {
        const qk_type type = i % 2 ? QK_F16 : QK_BF16;
        trial self = new_trial(CODE_TYPES[i / 4], i / 2 % 2 ? QK_X_SCALES_TOKEN : QK_X_SCALES_BLOCK, type, 6, 328, 16);
        for (int k = 0; k < 328; k++) {
            set_x(&self, 0, k, 0);
            set_x(&self, 1, k, qk_value_of(type, (uint32_t)k));
        }
        set_x(&self, 2, 327, NAN);
        set_x(&self, 3, 130, -INFINITY);
        set_x(&self, 4, 5, qk_value_of(type, type == QK_F16 ? 0x7bff : 0x7f7f));
        run_and_check(&self, false);
    }
}

static TEST(a_given_scale_clamps_infinity) {
    for (int code = 0; code < code_types(); code++) {
        trial self = new_trial(CODE_TYPES[code], QK_X_SCALES_TENSOR, QK_F16, 2, 24, 0);
        set_x(&self, 0, 1, INFINITY);
        set_x(&self, 1, 22, -INFINITY);
        run_and_check(&self, false);
    }
}

/* Each link quantises one token more than the last into the same buffers, and multiplies them into a y of its own. */
enum { LINKS = 3, CHAIN_K = 328 };

typedef struct chain {
    trial trial;
    const void *packed;
    float *y[LINKS];
    uint64_t flags;
} chain;

static qk_status launch_link(void *user, int link) {
    const chain *self = user;
    qk_quantize_x_args rounding = self->trial.args;
    rounding.m = link + 1;
    rounding.x = (const uint16_t *)rounding.x + (LINKS - rounding.m) * CHAIN_K;
    qk_args product = qk_args_for(rounding.m, rounding.codes, self->packed, self->y[link]);
    product.x_scales = rounding.scales;
    rounding.flags = product.flags = self->flags;
    QK_TRY(qk_quantize_x(self->trial.op, &rounding, rig.gpu.stream));
    return qk_matmul(self->trial.op, &product, rig.gpu.stream);
}

/* Channel c has a single weight, a 1 at 5 * c, so y shows what the product read. */
static const void *pack_picker(qk_op *op) {
    uint8_t codes[CHANNELS][CHAIN_K] = {{0}};
    for (size_t channel = 0; channel < CHANNELS; channel++) codes[channel][5 * channel] = 1;
    const qk_source source = qk_source_for(QK_LAYOUT_PLAIN, on_device(codes, sizeof codes), NULL, NULL);
    void *packed = new_output(qk_packed_size(op));
    OK(qk_pack(op, &source, packed, rig.gpu.stream));
    return packed;
}

static void check_link(const chain *self, int64_t link) {
    const float *y = on_host(self->y[link], sizeof(float[LINKS][CHANNELS]));
    for (int64_t i = 0; i < (link + 1) * CHANNELS; i++) {
        const int64_t row = LINKS - 1 - link + i / CHANNELS, k = i % CHANNELS * 5;
        const double x = x_at(&self->trial, row, k),
                     scale = expected_scale(&self->trial, row, k - k % self->trial.span);
        const double half_step = self->trial.desc.activation == QK_INT8 ? scale / 2 : fmax(fabs(x) / 16, scale / 1024);
        if (!(fabs(y[i] - x) <= half_step * 1.001)) FAIL("link %d gave %g at %d, for %g", (int)link, y[i], (int)i, x);
    }
}

static void run_chain(chain *self, bool in_graph) {
    for (int link = 0; link < LINKS; link++) self->y[link] = new_output(sizeof(float[LINKS][CHANNELS]));
    CUgraphExec graph = NULL;
    if (in_graph) {
        OK(qk_capture(&rig.gpu, launch_link, self, LINKS, &graph));
        OK(QK_CUDA(rig.gpu.driver, GraphLaunch, graph, rig.gpu.stream));
    }
    for (int link = 0; link < LINKS && !in_graph; link++) OK(launch_link(self, link));
    for (int link = 0; link < LINKS; link++) check_link(self, link);
    if (graph) OK(QK_CUDA(rig.gpu.driver, GraphExecDestroy, graph));
}

static TEST(it_chains_with_products) {
    for (int code = 0; code < code_types(); code++) {
        const qk_x_scales scales = code ? QK_X_SCALES_BLOCK : QK_X_SCALES_TOKEN;
        chain self = {.trial = new_trial(CODE_TYPES[code], scales, QK_BF16, LINKS, CHAIN_K, 0)};
        self.trial.args.x = on_device(self.trial.x, x_bytes(&self.trial));
        self.packed = pack_picker(self.trial.op);
        run_chain(&self, false);
        run_chain(&self, true);
        self.flags = QK_ARGS_NO_OVERLAP;
        run_chain(&self, false);
    }
}

#define REFUSED(change, status, message)                                                                               \
    do {                                                                                                               \
        qk_quantize_x_args args = self.args;                                                                           \
        change;                                                                                                        \
        expect_refusal(qk_quantize_x(self.op, &args, rig.gpu.stream), status, message);                                \
    } while (0)

static TEST(bad_arguments_launch_nothing) {
    trial self = new_trial(QK_INT8, QK_X_SCALES_TOKEN, QK_F16, 2, 24, 0);
    char *x = on_device(self.x, x_bytes(&self));
    self.args.x = x;
    REFUSED(args.size = 8, QK_ERR_STRUCT_SIZE, "qk_quantize_x_args");
    REFUSED(args.m = -1, QK_ERR_SIZE, "m is -1");
    REFUSED(args.m = INT64_MAX, QK_ERR_OVERFLOW, "m is");
    REFUSED(args.flags = 2, QK_ERR_ENUM, "flags is 0x2");
    REFUSED(args.type = (qk_type)99, QK_ERR_ENUM, "type is 99");
    REFUSED(args.type = QK_F32, QK_ERR_UNSUPPORTED, "f32");
    REFUSED(args.x = NULL, QK_ERR_NULL_POINTER, "x is NULL");
    REFUSED(args.scales = NULL, QK_ERR_NULL_POINTER, "scales is NULL");
    REFUSED(args.codes = x + 8, QK_ERR_MISALIGNED, "codes is");
    REFUSED(args.codes = x, QK_ERR_UNSUPPORTED, "in place");
    REFUSED(args.x_stride = 16, QK_ERR_SIZE, "x_stride is 16");
    REFUSED(args.x_stride = 28, QK_ERR_MISALIGNED, "x_stride is 28");
    REFUSED(args.codes_stride = 24, QK_ERR_MISALIGNED, "codes_stride is 24");
    REFUSED(args.codes_stride = INT64_C(1) << 60, QK_ERR_OVERFLOW, "codes_stride is");
    const qk_op_desc wide = qk_op_desc_for(CHANNELS, 24, QK_UINT4, QK_F16);
    expect_refusal(qk_quantize_x(new_op(&wide), &self.args, rig.gpu.stream), QK_ERR_UNSUPPORTED, "activation is f16");
    expect_refusal(qk_quantize_x(NULL, &self.args, rig.gpu.stream), QK_ERR_NULL_POINTER, "op is NULL");
    expect_refusal(qk_quantize_x(self.op, NULL, rig.gpu.stream), QK_ERR_NULL_POINTER, "args is NULL");
    const qk_quantize_x_args none = qk_quantize_x_args_for(0, NULL, QK_F16, NULL, NULL);
    OK(qk_quantize_x(self.op, &none, rig.gpu.stream));
    assert_int_equal(qk_poison_length(on_host(self.args.codes, codes_bytes(&self)), codes_bytes(&self)),
                     codes_bytes(&self));
}

int run_activation_tests(void) {
    const struct CMUnitTest tests[] = {RIG_TEST(codes_and_scales_match_the_cpu), RIG_TEST(an_odd_row_affects_no_other),
                                       RIG_TEST(a_given_scale_clamps_infinity), RIG_TEST(it_chains_with_products),
                                       RIG_TEST(bad_arguments_launch_nothing)};
    return cmocka_run_group_tests_name("activations", tests, NULL, NULL);
}
