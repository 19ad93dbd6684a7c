#include "harness/formats.h"

#include "base/integers.h"
#include "base/numbers.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define FORMAT(name_, layout_, weight_, group_size_, scale_type_)                                                      \
    .name = (name_), .layout = QK_LAYOUT_##layout_, .weight = (weight_), .group_size = (group_size_),                  \
    .scale_type = (scale_type_)
#define GGUF(name_, type) .name = (name_), .layout = QK_LAYOUT_GGUF_##type
#define ZERO(value) .zeros = QK_ZEROS_CONSTANT, .zero = (value)
#define BY_TOKEN(type) .activation = (type), .x_scales = QK_X_SCALES_TOKEN

const qk_format qk_named_formats[] = {{FORMAT("mxfp4", ROWS, QK_E2M1, 32, QK_E8M0)},
                                      {FORMAT("mxfp8", ROWS, QK_E4M3, 32, QK_E8M0)},
                                      {FORMAT("nvfp4", ROWS, QK_E2M1, 16, QK_E4M3), .global_scales = 1},
                                      {FORMAT("fp8-block", PLAIN, QK_E4M3, 128, QK_F32), .group_channels = 128},
                                      {FORMAT("bnb-nf4", BITSANDBYTES, QK_NF4, 64, QK_LUT8)},
                                      {GGUF("q4_0", Q4_0)},
                                      {GGUF("q4_1", Q4_1)},
                                      {GGUF("q5_0", Q5_0)},
                                      {GGUF("q5_1", Q5_1)},
                                      {GGUF("q8_0", Q8_0)},
                                      {GGUF("q2_k", Q2_K)},
                                      {GGUF("q3_k", Q3_K)},
                                      {GGUF("q4_k", Q4_K)},
                                      {GGUF("q5_k", Q5_K)},
                                      {GGUF("q6_k", Q6_K)},
                                      {GGUF("iq4_xs", IQ4_XS)},
                                      {0}};

/* One with nothing but a name is a named format. */
static const qk_format families[] = {
    {FORMAT("uint4", GPTQ, QK_UINT4, 128, QK_F16), ZERO(8)},
    {FORMAT("uint4-zeros", AWQ, QK_UINT4, 128, QK_F16), .zeros = QK_ZEROS_INT},
    {FORMAT("uint4-float-zeros", ROWS, QK_UINT4, 128, QK_F16), .zeros = QK_ZEROS_FLOAT},
    {FORMAT("uint4-act-order", GPTQ, QK_UINT4, 128, QK_F16), ZERO(8), .flags = QK_OP_ACT_ORDER},
    {FORMAT("uint1", ROWS, QK_UINT1, 128, QK_F16), ZERO(1)},
    {FORMAT("uint2", GPTQ, QK_UINT2, 128, QK_F16), ZERO(2)},
    {FORMAT("uint2-g256", GPTQ, QK_UINT2, 256, QK_F16), .zeros = QK_ZEROS_INT},
    {FORMAT("uint3", GPTQ, QK_UINT3, 128, QK_F16), ZERO(4)},
    {FORMAT("uint5", ROWS, QK_UINT5, 128, QK_F16), ZERO(16)},
    {FORMAT("uint6", ROWS, QK_UINT6, 128, QK_F16), ZERO(32)},
    {FORMAT("uint8", GPTQ, QK_UINT8, 128, QK_F16), ZERO(128)},
    {FORMAT("int8-channel", PLAIN, QK_INT8, QK_WHOLE_ROW, QK_F16)},
    {FORMAT("e4m3-channel", PLAIN, QK_E4M3, QK_WHOLE_ROW, QK_F32)},
    {FORMAT("e5m2-channel", PLAIN, QK_E5M2, QK_WHOLE_ROW, QK_F32)},
    {.name = "fp8-block"},
    {.name = "mxfp8"},
    {FORMAT("mxfp6", ROWS, QK_E3M2, 32, QK_E8M0)},
    {.name = "mxfp4"},
    {.name = "nvfp4"},
    {FORMAT("nf4", BITSANDBYTES, QK_NF4, 64, QK_F16)},
    {.name = "bnb-nf4"},
    {FORMAT("lut8", ROWS, QK_LUT8, 128, QK_F16)},
    {FORMAT("lut4", ROWS, QK_LUT4, 128, QK_F16)},
    {FORMAT("lut3", ROWS, QK_LUT3, 128, QK_F16)},
    {FORMAT("lut2", ROWS, QK_LUT2, 128, QK_F16)},
    {FORMAT("lut1", ROWS, QK_LUT1, 128, QK_F16)},
    {.name = "q2_k"},
    {.name = "q3_k"},
    {.name = "q4_0"},
    {.name = "q4_k"},
    {.name = "iq4_xs"},
    {.name = "q5_k"},
    {.name = "q6_k"},
    {.name = "q8_0"},
    {FORMAT("w8a8-int8", PLAIN, QK_INT8, QK_WHOLE_ROW, QK_F32), BY_TOKEN(QK_INT8)},
    {FORMAT("w8a8-e4m3", PLAIN, QK_E4M3, QK_WHOLE_ROW, QK_F32), BY_TOKEN(QK_E4M3)},
    {FORMAT("w8a8-block", PLAIN, QK_E4M3, 128, QK_F32), .group_channels = 128, .activation = QK_E4M3,
     .x_scales = QK_X_SCALES_BLOCK},
    {FORMAT("w4a8-channel", ROWS, QK_UINT4, QK_WHOLE_ROW, QK_F32), ZERO(8), BY_TOKEN(QK_INT8)},
    {FORMAT("w4a8-g128", ROWS, QK_UINT4, 128, QK_F16), ZERO(8), BY_TOKEN(QK_INT8)},
    {FORMAT("w4a8-e4m3", ROWS, QK_INT4, 128, QK_F16), BY_TOKEN(QK_E4M3)},
    {FORMAT("w2a8", ROWS, QK_TERNARY, QK_WHOLE_ROW, QK_F32), BY_TOKEN(QK_INT8)},
    {FORMAT("w1a8", ROWS, QK_INT1, QK_WHOLE_ROW, QK_F32), BY_TOKEN(QK_INT8)}};

const int64_t qk_llama3_8b[QK_MODEL_LAYERS][2] = {{6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}};
const int64_t qk_llama3_70b[QK_MODEL_LAYERS][2] = {{10240, 8192}, {8192, 8192}, {57344, 8192}, {8192, 28672}};

const char *const qk_layout_names[] = {
    "plain",        "gptq", "gptq-v2", "gptq-borrow", "awq", "rows", "compressed-tensors", "compressed-tensors-padded",
    "bitsandbytes", "gguf", NULL};
const char *const qk_x_scales_names[] = {"none", "tensor", "token", "block", NULL};
const char *const qk_gate_names[] = {"none", "silu", "gelu", "gelu-tanh", "clamped", NULL};

qk_op_desc qk_format_desc(const qk_format *format, int64_t n, int64_t k) {
    qk_op_desc desc = qk_op_desc_for(n, k, format->weight, format->activation ? format->activation : QK_F16);
    desc.group_size = format->group_size;
    desc.scale_type = format->scale_type;
    desc.zeros = format->zeros;
    desc.zero = format->zero;
    desc.output = format->output;
    desc.x_scales = format->x_scales;
    desc.gate = format->gate;
    if (format->group_channels) desc.group_channels = format->group_channels;
    desc.global_scales = format->global_scales;
    desc.flags = format->flags;
    desc.experts = format->experts;
    if (format->layout > QK_LAYOUT_BITSANDBYTES) qk_op_desc_set_gguf(&desc, format->layout);
    return desc;
}

const qk_format *qk_find_format(const qk_format *formats, const char *name) {
    while (formats->name && strcmp(formats->name, name) != 0) formats++;
    return formats->name ? formats : NULL;
}

const qk_format *qk_family(int index) {
    if ((size_t)index >= QK_COUNT_OF(families)) return NULL;
    return families[index].weight ? &families[index] : qk_find_format(qk_named_formats, families[index].name);
}

int qk_layouts_of(const qk_problem *problem, qk_layout layouts[QK_MAX_LAYOUTS]) {
    int count = 0;
    qk_source_sizes sizes;
    for (int layout = QK_LAYOUT_PLAIN; layout <= QK_LAYOUT_GGUF_MXFP4 && count < QK_MAX_LAYOUTS; layout++)
        if (qk_source_sizes_of(problem, (qk_layout)layout, &sizes) == QK_OK) layouts[count++] = (qk_layout)layout;
    return count;
}

QK_PRINTF(3, 4) static void add_if(bool wanted, char *text, const char *format, ...) {
    if (!wanted) return;
    const size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + length, QK_FLAGS_TEXT_BYTES - length, format, arguments);
    va_end(arguments);
}

static void add_weight_flags(const qk_problem *of, char *text) {
    static const char *const zeros[] = {"none", "", "int", "float", "offset"};
    add_if(true, text, "--n %" PRId64 " --k %" PRId64 " --weight %s --group %" PRId64 " --scale %s --zeros %s", of->n,
           of->k, qk_type_name(of->weight), of->group_size, qk_type_name(of->scale_type), zeros[of->zeros]);
    add_if(of->zeros == QK_ZEROS_CONSTANT, text, "%d", (int)of->zero);
    add_if(of->group_channels != 1, text, " --group-channels %" PRId64, of->group_channels);
    add_if(of->global_scales, text, " --global %" PRId64, of->global_scales);
    add_if(of->flags & QK_OP_ACT_ORDER, text, " --act-order --group-count %" PRId64, of->group_count);
    add_if(of->flags & QK_OP_PAIR_TABLE, text, " --pair-table");
    add_if(of->experts, text, " --experts %" PRId64, of->experts);
}

void qk_flags_of(const qk_problem *problem, qk_layout layout, char text[QK_FLAGS_TEXT_BYTES]) {
    text[0] = '\0';
    add_weight_flags(problem, text);
    add_if(true, text, " --act %s --out %s --bias %s", qk_type_name(problem->activation), qk_type_name(problem->output),
           qk_type_name(problem->bias_type));
    add_if(qk_has_8_bit_x(problem), text, " --x-scales %s", qk_x_scales_names[problem->x_scales]);
    add_if(problem->gate, text, " --gate %s", qk_gate_names[problem->gate]);
    add_if(problem->flags & QK_OP_GATE_INTERLEAVED, text, " --gate-interleaved");
    add_if(problem->flags & QK_OP_BATCH_INVARIANT, text, " --batch-invariant");
    add_if(problem->flags & QK_OP_F16_ACCUMULATE, text, " --f16-accumulate");
    add_if(problem->backend, text, " --backend %s", problem->backend == QK_BACKEND_MMA ? "mma" : "wgmma");
    add_if(true, text, " --layout %s", qk_layout_names[qk_min(layout, QK_ANY_GGUF_LAYOUT)]);
}
