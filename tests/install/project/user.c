/* Calls both libraries, and compiles a kernel, with no CUDA header and no GPU. */
#include <qkiln.h>
#include <qkiln_model.h>
#include <stdio.h>

int main(void) {
    qk_context_desc settings = qk_context_desc_default();
    settings.target = "sm_90a";
    settings.cache_path = "";
    const qk_op_desc desc = qk_op_desc_for(4096, 4096, QK_UINT4, QK_F16);
    qk_context *context = NULL;
    qk_op *op = NULL;
    if (qk_context_create(&settings, &context) || qk_op_create(context, &desc, &op) || qk_op_kernel_compile(op, 0)) {
        fprintf(stderr, "%s\n", qk_last_error());
        return 1;
    }
    printf("qkiln %s compiled %s\n", qk_version(), qk_op_kernel_name(op, 0));
    qk_op_destroy(op);
    qk_context_destroy(context);

    qk_model *model = NULL;
    return qk_model_open("no-such-model", &model) == QK_ERR_NOT_FOUND ? 0 : 1;
}
