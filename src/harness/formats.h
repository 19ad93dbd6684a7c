/* Formats by name, and the words in which the tool's options spell a layer. */
#ifndef QK_HARNESS_FORMATS_H
#define QK_HARNESS_FORMATS_H

#include "problem/problem.h"

/* A qk_op_desc without its shape, for tables. A field that is 0 means what it does there, but that the defaults of
 * `activation` and `group_channels` are f16 and 1. A GGUF layout sets the fields that it fixes. */
typedef struct qk_format {
    const char *name;
    qk_layout layout; /* the usual checkpoint's */
    qk_type weight;
    int64_t group_size;
    qk_type scale_type;
    qk_zeros zeros;
    int zero;
    qk_type activation, output;
    qk_x_scales x_scales;
    qk_gate gate;
    int64_t group_channels, global_scales;
    uint64_t flags;
    int64_t experts;
} qk_format;

/* The start of an initialiser, as in {QK_FORMAT(UINT4, 128, F16, INT)}. */
#define QK_FORMAT(weight_, group_size_, scale_type_, zeros_)                                                           \
    .weight = QK_##weight_, .group_size = (group_size_), .scale_type = QK_##scale_type_, .zeros = QK_ZEROS_##zeros_

qk_op_desc qk_format_desc(const qk_format *format, int64_t n, int64_t k);

/* The list ends with a NULL name. */
extern const qk_format qk_named_formats[];
/* NULL for an unknown name. */
const qk_format *qk_find_format(const qk_format *formats, const char *name);

/* A family that bench times: a named format or one of its own. NULL after the last. */
const qk_format *qk_family(int index);

/* N and K of the fused QKV, the attention's output, the fused gate and up, and down. */
enum { QK_MODEL_LAYERS = 4 };
extern const int64_t qk_llama3_8b[QK_MODEL_LAYERS][2], qk_llama3_70b[QK_MODEL_LAYERS][2];

/* By the enum's value, and ending with NULL. "gguf" follows the other layouts. */
extern const char *const qk_layout_names[], *const qk_x_scales_names[], *const qk_gate_names[];
enum { QK_ANY_GGUF_LAYOUT = QK_LAYOUT_BITSANDBYTES + 1, QK_MAX_LAYOUTS };

/* The layouts that can hold a problem, rising: at least QK_LAYOUT_PLAIN, and at most one of GGUF. Returns how many. */
int qk_layouts_of(const qk_problem *problem, qk_layout layouts[QK_MAX_LAYOUTS]);

enum { QK_FLAGS_TEXT_BYTES = 512 };
/* The options with which `qkiln check` makes this layer. */
void qk_flags_of(const qk_problem *problem, qk_layout layout, char text[QK_FLAGS_TEXT_BYTES]);

#endif
