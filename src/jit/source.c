#include "jit/source.h"

#include "base/numbers.h"
#include "base/text.h"
#include "jit/include.h"
#include "plan/geometry.h"
#include "problem/packed.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* A constant and its mark in the name are written together, so that neither can be forgotten. */
typedef struct preamble {
    qk_text *text; /* NULL where only the name is wanted */
    char name[QK_KERNEL_NAME_BYTES];
} preamble;

QK_PRINTF(2, 3) static void add_to_name(preamble *out, const char *format, ...) {
    const size_t length = strlen(out->name);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(out->name + length, sizeof out->name - length, format, arguments);
    va_end(arguments);
}

static void define(preamble *out, const char *constant, int value) {
    if (out->text) qk_text_printf(out->text, "#define QK_%s %d\n", constant, value);
}

static void define_named(preamble *out, const char *constant, const char *mark, int value) {
    define(out, constant, value);
    add_to_name(out, "_%s%d", mark, value);
}

static void define_flag(preamble *out, const char *constant, const char *mark, bool value) {
    define(out, constant, value);
    if (value) add_to_name(out, "_%s", mark);
}

static void define_type(preamble *out, const char *constant, const char *mark, qk_type type) {
    if (out->text) qk_text_printf(out->text, "#define QK_%s Type::%s\n", constant, qk_type_name(type));
    add_to_name(out, "_%s%s", mark, qk_type_name(type));
}

static void describe_layout(preamble *out, const qk_problem *problem) {
    static const char *const zeros[] = {"", "", "_zint", "_zfloat", "_zoffset"};
    const qk_packing packing = qk_packing_of(problem);
    define_type(out, "CODE_TYPE", "", packing.code);
    define(out, "TILE_GROUPS", packing.tile_groups);
    if (packing.tile_groups) add_to_name(out, "_g%d", QK_TILE_K / packing.tile_groups);
    else add_to_name(out, "_row");
    define_flag(out, "GROUPS_APART", "apart", packing.groups_apart);
    define_type(out, "SCALE_TYPE", "s", packing.scale_type);
    define(out, "ZEROS", (int)problem->zeros);
    add_to_name(out, "%s", zeros[problem->zeros]);
    define(out, "X_BYTES", packing.x_bytes);
    define(out, "STRIP_BYTES", packing.strip_bytes);
}

static void describe_decoder(preamble *out, const qk_problem *problem) {
    describe_layout(out, problem);
    define(out, "CONSTANT_ZERO", problem->zero);
    if (problem->zero) add_to_name(out, "_z%s%d", problem->zero < 0 ? "minus" : "", abs(problem->zero));
    define_type(out, "ACTIVATION", "x", problem->activation);
    define_flag(out, "X_BLOCK_SCALES", "xblocks", problem->x_scales == QK_X_SCALES_BLOCK);
    define_flag(out, "F16_ACCUMULATE", "acc16", problem->flags & QK_OP_F16_ACCUMULATE);
}

static void describe_epilogue(preamble *out, const qk_problem *problem) {
    static const char *const gates[] = {"", "_silu", "_gelu", "_gelutanh", "_clamped"};
    define_type(out, "OUTPUT", "y", problem->output);
    define(out, "GATE", (int)problem->gate);
    add_to_name(out, "%s", gates[problem->gate]);
}

/* The operands are the sums, four registers of weights, x's descriptor, and whether to add. */
static void list_wgmma_operands(qk_text *text, int height) {
    const int sums = height / 2;
    qk_text_printf(text, "#define QK_WGMMA_OPERANDS_%d \"{", height);
    for (int i = 0; i < sums; i++) qk_text_printf(text, "%s%%%d", i ? ", " : "", i);
    qk_text_printf(text, "}, {%%%d, %%%d, %%%d, %%%d}, %%%d, %%%d\"\n#define QK_WGMMA_SUMS_%d(kind, sums) ", sums,
                   sums + 1, sums + 2, sums + 3, sums + 4, sums + 5, height);
    for (int i = 0; i < sums; i++) qk_text_printf(text, "%skind(sums[%d])", i ? ", " : "", i);
    qk_text_printf(text, "\n");
}

static void list_wgmma_heights(qk_text *text, int lowest, int tokens) {
    for (int height = lowest; height < tokens; height *= 2) list_wgmma_operands(text, height);
    list_wgmma_operands(text, tokens);
    qk_text_printf(text, "#define QK_WGMMA_HEIGHTS(each)");
    for (int height = lowest; height < tokens; height *= 2) qk_text_printf(text, " each(%d)", height);
    qk_text_printf(text, " each(%d)\n", tokens);
}

static const char *describe_matmul(preamble *out, const qk_problem *problem, const qk_tiling *tiling) {
    const qk_packing packing = qk_packing_of(problem);
    const bool wgmma = qk_uses_wgmma(tiling);
    add_to_name(out, wgmma ? "qk_wgmma" : "qk_mma");
    describe_decoder(out, problem);
    describe_epilogue(out, problem);
    define_flag(out, "EXPERTS", "experts", problem->experts > 0);
    define(out, "LANE_EXPERTS", problem->experts > 32 ? 4 : 1);
    if (problem->experts > 32) add_to_name(out, "_many");
    define_named(out, "TOKENS", "tokens", tiling->tokens);
    define(out, "LOWEST_HEIGHT", qk_lowest_height(problem, tiling));
    define(out, "EVEN_TILES", wgmma);
    define(out, "PERSISTENT", qk_tiling_is_persistent(problem, tiling));
    define_named(out, "STRIPS", "strips", tiling->strips);
    define_named(out, "N_WARPS", "warps", tiling->n_warps);
    define_flag(out, "SCALE_ON_SUMS", "sums", tiling->scale_on_sums);
    define_flag(out, "ABREAST", "abreast", tiling->abreast);
    define(out, "STEP_TILES", qk_step_tiles(problem, &packing, tiling));
    if (qk_step_tiles(problem, &packing, tiling) > 1) add_to_name(out, "_double");
    if (wgmma) {
        define(out, "TEAMS", qk_tiling_has_teams(tiling));
        define(out, "BORROW_REGISTERS", qk_tiling_borrows_registers(tiling));
        define(out, "COURIERS", qk_tiling_has_couriers(problem, tiling));
        define(out, "PARTS_IN_RING", qk_tiling_parts_in_ring(tiling));
        if (out->text) list_wgmma_heights(out->text, qk_lowest_height(problem, tiling), tiling->tokens);
        return "wgmma/kernel.cuh";
    }
    define_named(out, "K_WARPS", "teams", tiling->k_warps);
    define_named(out, "STAGES", "stages", tiling->stages);
    return "mma/kernel.cuh";
}

static const char *describe_standalone(preamble *out, const qk_standalone *kernel) {
    add_to_name(out, "%s", kernel->name);
    for (int i = 0; i < QK_MAX_CONSTANTS && kernel->constants[i].name; i++) {
        const qk_constant *constant = &kernel->constants[i];
        if (constant->is_type) define_type(out, constant->name, constant->mark, (qk_type)constant->value);
        else define_named(out, constant->name, constant->mark, constant->value);
    }
    return kernel->file;
}

/* Returns the file with the entry point. */
static const char *describe(preamble *out, const qk_kernel_spec *spec) {
    const qk_problem *problem = &spec->problem;
    const int x_bits = qk_type_bits(problem->activation);
    switch (spec->kind) {
    case QK_KERNEL_FINISH:
        add_to_name(out, "qk_finish");
        describe_epilogue(out, problem);
        return "mma/finish.cuh";
    case QK_KERNEL_PACK:
    case QK_KERNEL_UNPACK:
        add_to_name(out, "qk_%s_for%d", spec->kind == QK_KERNEL_PACK ? "pack" : "unpack", x_bits);
        describe_layout(out, problem);
        return spec->kind == QK_KERNEL_PACK ? "packing/pack.cuh" : "packing/unpack.cuh";
    case QK_KERNEL_GATHER:
        add_to_name(out, "qk_gather%d", x_bits);
        define(out, "X_BYTES", x_bits / 8);
        return "gather.cuh";
    case QK_KERNEL_QUANTIZE_X:
        add_to_name(out, "qk_quantize");
        define_type(out, "ACTIVATION", "x", problem->activation);
        return "quantize/activations.cuh";
    case QK_KERNEL_QUANTIZE: add_to_name(out, "qk_quantize_weights"); return "quantize/weights.cuh";
    case QK_KERNEL_STANDALONE: return describe_standalone(out, &spec->standalone);
    case QK_KERNEL_MATMUL: break;
    }
    return describe_matmul(out, problem, &spec->tiling);
}

void qk_kernel_name(const qk_kernel_spec *spec, char name[QK_KERNEL_NAME_BYTES]) {
    preamble out = {0};
    describe(&out, spec);
    memcpy(name, out.name, sizeof out.name);
}

static qk_status finish(qk_text *text, const char *name, const char *body, char **source) {
    qk_text_printf(text, "#define QK_KERNEL_NAME %s\n", name);
    qk_append_with_includes(text, name, body);
    return qk_text_finish(text, source);
}

qk_status qk_kernel_source(const qk_kernel_spec *spec, const qk_target *target, char **source) {
    qk_text text = {0};
    preamble out = {.text = &text};
    char body[64];
    (void)snprintf(body, sizeof body, "#include \"%s\"\n", describe(&out, spec));
    if (spec->kind == QK_KERNEL_MATMUL) {
        const qk_packing packing = qk_packing_of(&spec->problem);
        const int resident = qk_tiling_resident_blocks(&spec->problem, &packing, target, &spec->tiling);
        const int most_teams = qk_tiling_most_teams(&spec->problem, &packing, target, &spec->tiling);
        define(&out, "THREADS", qk_tiling_threads(&spec->tiling) * most_teams);
        define(&out, "RESIDENT_BLOCKS", resident / most_teams);
        define(&out, "TURNS", qk_tiling_takes_turns(&spec->problem, target, &spec->tiling));
    } else {
        define(&out, "THREADS", QK_HELPER_THREADS);
    }
    return finish(&text, out.name, body, source);
}

qk_status qk_custom_source(const char *name, const char *body, char **source) {
    qk_text text = {0};
    return finish(&text, name, body, source);
}
