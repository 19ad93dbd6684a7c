#include "base/integers.h"
#include "cli/checkpoint.h"
#include "cli/matrix_file.h"
#include "harness/gpu.h"
#include "model/tensors.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* All that one run owns, so that one function can release it. */
typedef struct layer_run {
    qk_cli_model_layer layer;
    qk_tensors input;
    qk_cli_matrix x, y;
    qk_gpu gpu;
    qk_context *context;
    qk_op *op;
    struct {
        void *weights, *bias, *scratch, *x, *x_codes, *x_scales, *y, *workspace;
    } device;
} layer_run;

static void release(layer_run *run) {
    void *const buffers[] = {run->device.weights, run->device.bias,     run->device.scratch, run->device.x,
                             run->device.x_codes, run->device.x_scales, run->device.y,       run->device.workspace};
    for (size_t i = 0; i < QK_COUNT_OF(buffers); i++) qk_gpu_free(&run->gpu, buffers[i]);
    qk_op_destroy(run->op);
    qk_context_destroy(run->context);
    qk_gpu_close(&run->gpu);
    free(run->x.data);
    free(run->y.data);
    qk_tensors_free(&run->input);
    qk_cli_close_layer(&run->layer);
}

static qk_status find_x(layer_run *run, const char *path, const qk_tensor **found) {
    QK_TRY(qk_cli_model_status(qk_tensors_add_safetensors(&run->input, NULL, path)));
    QK_TRY(qk_cli_model_status(qk_tensors_finish(&run->input)));
    const qk_tensor *x = qk_tensors_find(&run->input, "x", "");
    if (!x) return QK_FAIL(QK_ERR_NOT_FOUND, "%s: it has no tensor named x", path);
    if (qk_tensor_float_type(x) == QK_TYPE_DEFAULT)
        return QK_FAIL(QK_ERR_UNSUPPORTED, "%s: x is %s, but must be F16, BF16 or F32", path, x->dtype);
    if (x->rank != 2 || x->shape[1] != run->layer.desc.k || x->shape[0] > QK_MAX_EXTENT)
        return QK_FAIL(QK_ERR_SIZE, "%s: x is %s, but %s takes [M, %" PRId64 "]", path, qk_tensor_describe(x).chars,
                       run->layer.name, run->layer.desc.k);
    *found = x;
    return QK_OK;
}

static void convert(const qk_tensor *stored, const qk_cli_matrix *x) {
    const qk_type type = qk_tensor_float_type(stored);
    if (type == x->type) {
        memcpy(x->data, stored->data, stored->bytes);
        return;
    }
    size_t overflows = 0;
    for (size_t i = 0; i < stored->bytes / qk_type_bytes(type); i++) {
        const double value = qk_load_float(type, stored->data, i);
        qk_store_float(x->type, x->data, i, value);
        overflows += isfinite(value) && !isfinite(qk_load_float(x->type, x->data, i));
    }
    const qk_logger logger = qk_cli_logger();
    if (overflows)
        qk_log(&logger, QK_LOG_WARNING, "%zu values of x are too large for %s, and became infinite", overflows,
               qk_type_name(x->type));
}

/* Everything that can be wrong with the input shows here, before a GPU is sought. */
static qk_status read_input(const qk_cli *cli, const char *path, layer_run *run) {
    const qk_tensor *x = NULL;
    qk_problem problem;
    QK_TRY(qk_cli_open_layer(cli, &run->layer));
    QK_TRY(find_x(run, path, &x));
    qk_op_desc *desc = &run->layer.desc;
    if (qk_tensor_float_type(x) != QK_F32) desc->activation = qk_tensor_float_type(x);
    const qk_type wide = desc->activation;
    QK_TRY(qk_cli_model_op(cli, run->layer.role, desc));
    if (qk_cli_has(cli, "gate") && !desc->gate && strcmp(qk_cli_string(cli, "gate", ""), "none") != 0)
        return QK_CLI_USAGE("--gate needs gate and up rows, which %s lacks; see --fuse", run->layer.name);
    if (desc->x_scales == QK_X_SCALES_TENSOR && run->layer.info.x_scale == 0)
        return QK_CLI_USAGE("--x-scales is tensor, but %s has no input_scale", run->layer.name);
    QK_TRY(qk_cli_layer_problem(&run->layer, &problem));
    run->x = (qk_cli_matrix){"x", qk_has_8_bit_x(&problem) ? wide : problem.activation, x->shape[0], problem.k, NULL};
    run->y = (qk_cli_matrix){"y", problem.output, x->shape[0], qk_output_width(&problem), NULL};
    QK_TRY(qk_cli_matrix_allocate(&run->x));
    convert(x, &run->x);
    return qk_cli_matrix_allocate(&run->y);
}

static qk_status load_layer(const qk_cli *cli, layer_run *run) {
    QK_TRY(qk_gpu_open(0, &run->gpu));
    QK_TRY(qk_cli_create_context(cli, NULL, &run->context));
    QK_TRY(qk_op_create(run->context, &run->layer.desc, &run->op));
    QK_TRY(qk_gpu_allocate(&run->gpu, qk_packed_size(run->op), &run->device.weights));
    QK_TRY(qk_gpu_allocate(&run->gpu, run->layer.info.bias_bytes, &run->device.bias));
    QK_TRY(qk_gpu_allocate(&run->gpu, run->layer.info.scratch_bytes, &run->device.scratch));
    return qk_cli_model_status(qk_weights_pack(run->layer.weights, run->op, run->device.weights, run->device.bias,
                                               run->device.scratch, run->gpu.stream));
}

static qk_status quantise_x(layer_run *run, qk_args *args) {
    const int64_t m = run->x.rows, k = run->x.columns;
    const float static_scale = (float)run->layer.info.x_scale;
    QK_TRY(qk_gpu_allocate(&run->gpu, (size_t)(m * qk_round_up(k, 16)), &run->device.x_codes));
    QK_TRY(qk_gpu_allocate(&run->gpu, (size_t)(m * qk_ceil_div(k, 128)) * sizeof(float), &run->device.x_scales));
    QK_TRY(qk_gpu_upload(&run->gpu, run->device.x_scales, &static_scale, sizeof static_scale));
    args->x = run->device.x_codes;
    args->x_scales = run->layer.desc.x_scales ? run->device.x_scales : NULL;
    const qk_quantize_x_args rounding =
        qk_quantize_x_args_for(m, run->device.x, run->x.type, run->device.x_codes, (void *)args->x_scales);
    return qk_quantize_x(run->op, &rounding, run->gpu.stream);
}

static qk_status multiply(layer_run *run) {
    const qk_gpu *gpu = &run->gpu;
    if (run->x.rows == 0) return QK_OK;
    const size_t workspace_bytes = qk_workspace_size(run->op, run->x.rows);
    QK_TRY(qk_gpu_clone(gpu, run->x.data, qk_cli_matrix_bytes(&run->x), &run->device.x));
    QK_TRY(qk_gpu_allocate(gpu, qk_cli_matrix_bytes(&run->y), &run->device.y));
    QK_TRY(qk_gpu_allocate(gpu, workspace_bytes, &run->device.workspace));
    qk_args args = qk_args_for(run->x.rows, run->device.x, run->device.weights, run->device.y);
    args.bias = run->device.bias;
    args.workspace = run->device.workspace;
    args.workspace_bytes = workspace_bytes;
    if (qk_has_8_bit_x(&run->layer.desc)) QK_TRY(quantise_x(run, &args));
    QK_TRY(qk_matmul(run->op, &args, gpu->stream));
    return qk_gpu_download(gpu, run->y.data, run->device.y, qk_cli_matrix_bytes(&run->y));
}

static qk_status report(const qk_cli *cli, const layer_run *run, const char *output) {
    int64_t compiled = 0, cached = 0;
    QK_TRY(qk_context_counter(run->context, QK_COUNTER_COMPILES, &compiled));
    QK_TRY(qk_context_counter(run->context, QK_COUNTER_CACHE_HITS, &cached));
    if (cli->json)
        return qk_cli_print_json(
            json_pack("{so sI sI sI ss ss so sb so sI sI}", "layer", qk_cli_json_string(run->layer.name), "m",
                      (json_int_t)run->y.rows, "n", (json_int_t)run->layer.desc.n, "k", (json_int_t)run->x.columns,
                      "act", qk_type_name(run->layer.desc.activation), "out", qk_type_name(run->y.type), "card",
                      qk_cli_json_string(run->gpu.name), "simulated", run->gpu.simulated, "output",
                      qk_cli_json_string(output), "compiled", (json_int_t)compiled, "cached", (json_int_t)cached));
    qk_cli_progress("wrote y, %s [%" PRId64 ", %" PRId64 "], to %s; on %s, with %" PRId64
                    " kernels compiled and %" PRId64 " cached",
                    qk_type_name(run->y.type), run->y.rows, run->y.columns, output, run->gpu.name, compiled, cached);
    return QK_OK;
}

static qk_status run_layer(qk_cli *cli) {
    const char *input = NULL, *output = NULL;
    QK_TRY(qk_cli_required(cli, "input", &input));
    QK_TRY(qk_cli_required(cli, "output", &output));
    layer_run run = {0};
    qk_status status = read_input(cli, input, &run);
    if (status == QK_OK) status = load_layer(cli, &run);
    if (status == QK_OK) status = multiply(&run);
    if (status == QK_OK) status = qk_cli_matrix_write(&run.y, output);
    if (status == QK_OK) status = report(cli, &run, output);
    release(&run);
    return status;
}

static const qk_cli_option options[] = {QK_CLI_MODEL_LAYER_OPTIONS,
                                        {"input", 'i', "FILE", "a safetensors file with x [M,K] in F16, BF16 or F32"},
                                        {"output", 'o', "FILE", "the safetensors file to write, with y [M,N]"},
                                        {0}};

const qk_cli_command qk_cli_run = {
    .name = "run",
    .summary = "multiply by a checkpoint's layer, on the GPU",
    .usage = "MODEL [--layer NAME] [--tp N --rank R] [--fuse] --input FILE -o FILE",
    .description = "Computes y = x * weight^T + bias. The default for --act is x's type, or for F32 the model's. An x\n"
                   "of another type than --act is rounded to it.",
    .examples = "qkiln run ./model --layer model.layers.0.mlp.down_proj --input x.safetensors -o y.safetensors\n"
                "qkiln run ./one-layer --input x.safetensors -o y.safetensors --act bf16 --out f32 --json",
    .options = options,
    .shared = QK_CLI_KERNEL,
    .min_operands = 1,
    .max_operands = 1,
    .run = run_layer,
};
