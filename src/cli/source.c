#include "cli/cli.h"
#include "harness/gpu.h"
#include "runtime/tools.h"

typedef struct source_call {
    qk_gpu gpu;
    qk_context *context;
    qk_op *op;
} source_call;

static qk_status open_op(const qk_cli *cli, source_call *call) {
    qk_op_desc layer;
    QK_TRY(qk_cli_layer(cli, &layer));
    const char *arch = qk_cli_string(cli, "arch", NULL);
    if (!arch && qk_gpu_open(0, &call->gpu) != QK_OK) arch = "sm_90a";
    QK_TRY(qk_cli_create_context(cli, arch, &call->context));
    return qk_op_create(call->context, &layer, &call->op);
}

static qk_status list_kernels(const qk_cli *cli, const source_call *call) {
    json_t *names = json_array();
    for (int i = 0; i < qk_op_kernel_count(call->op); i++)
        if (cli->json) json_array_append_new(names, json_string(qk_op_kernel_name(call->op, i)));
        else puts(qk_op_kernel_name(call->op, i));
    json_t *result = json_pack("{ss so}", "arch", qk_context_target(call->context), "kernels", names);
    if (cli->json) return qk_cli_print_json(result);
    json_decref(result);
    return QK_OK;
}

static qk_status choose_kernel(const qk_cli *cli, const qk_op *op, int *index) {
    int64_t m = 1;
    QK_TRY(qk_cli_integer(cli, "m", 1, QK_MAX_EXTENT, &m));
    const qk_plan plan = qk_op_plan(op, m);
    const char *name = qk_cli_string(cli, "kernel", qk_op_plan_kernel(op, &plan));
    for (*index = 0; *index < qk_op_kernel_count(op); ++*index)
        if (strcmp(name, qk_op_kernel_name(op, *index)) == 0) return QK_OK;
    return QK_FAIL(QK_ERR_NOT_FOUND, "the layer has no kernel named '%s'; --list names them", name);
}

static qk_status print_source(const qk_cli *cli, const source_call *call) {
    int index = 0;
    char *source = NULL;
    QK_TRY(choose_kernel(cli, call->op, &index));
    QK_TRY(qk_op_kernel_source(call->op, index, &source));
    qk_status status = QK_OK;
    if (cli->json)
        status = qk_cli_print_json(json_pack("{ss ss ss}", "arch", qk_context_target(call->context), "name",
                                             qk_op_kernel_name(call->op, index), "source", source));
    else fputs(source, stdout);
    qk_free(source);
    return status;
}

static qk_status run_source(qk_cli *cli) {
    source_call call = {0};
    qk_status status = open_op(cli, &call);
    if (status == QK_OK) status = qk_cli_has(cli, "list") ? list_kernels(cli, &call) : print_source(cli, &call);
    qk_op_destroy(call.op);
    qk_context_destroy(call.context);
    qk_gpu_close(&call.gpu);
    return status;
}

static const qk_cli_option options[] = {
    {"arch", 0, "TARGET", "such as sm_80 (default: this machine's GPU, else sm_90a)"},
    {"m", 0, "M", "print the kernel that serves this many tokens, or rows of all experts (default: 1)"},
    {"kernel", 0, "NAME", "print the kernel of this name instead"},
    {"list", 0, NULL, "print the names of the layer's kernels"},
    {0}};

const qk_cli_command qk_cli_source = {
    .name = "source",
    .summary = "print a kernel's CUDA source",
    .usage = "--n N --k K [--m M | --kernel NAME | --list]",
    .description = "Prints the very text that NVRTC is given. It needs neither a GPU nor NVRTC.",
    .examples =
        "qkiln source --n 4096 --k 4096 --m 16 --arch sm_90a > kernel.cu\nqkiln source --n 4096 --k 4096 --list",
    .options = options,
    .shared = QK_CLI_WEIGHTS | QK_CLI_KERNEL,
    .run = run_source,
};
