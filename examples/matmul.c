/* Multiplies four tokens by a 4-bit layer, and checks the result. It is valid C99 and C++. */
#include "common.h"

enum { M = 4, N = 64, K = 256, GROUP = 128 };

int main(void) {
    static uint8_t codes[N * K];
    static uint16_t scales[N * K / GROUP], x[M * K]; /* fp16 bits */
    static float y[M * N];
    for (int i = 0; i < N * K; i++) codes[i] = (uint8_t)((i * 7 + i / K) % 17 % 16);
    for (int i = 0; i < N * K / GROUP; i++) scales[i] = F16_HALF;
    for (int i = 0; i < M * K; i++) x[i] = i % 3 ? 0 : F16_ONE;

    use_first_gpu();
    qk_context *context = NULL;
    qk_op *op = NULL;
    qk_op_desc desc = qk_op_desc_for(N, K, QK_UINT4, QK_F16); /* w = (code - 8) * scale, in groups of 128 */
    desc.output = QK_F32;
    QK(qk_context_create(NULL, &context));
    QK(qk_op_create(context, &desc, &op));

    const qk_source source =
        qk_source_for(QK_LAYOUT_PLAIN, on_device(codes, sizeof codes), on_device(scales, sizeof scales), NULL);
    void *weights = on_device(NULL, qk_packed_size(op));
    QK(qk_pack(op, &source, weights, NULL));

    const qk_args args = qk_args_for(M, on_device(x, sizeof x), weights, on_device(NULL, sizeof y));
    QK(qk_matmul(op, &args, NULL)); /* the first call compiles its kernel, or finds it in the cache */
    CUDA(cuMemcpyDtoH(y, (CUdeviceptr)(uintptr_t)args.y, sizeof y));

    for (int i = 0; i < M * N; i++) { /* sums of halves are exact */
        float expected = 0;
        for (int k = 0; k < K; k++) expected += x[i / N * K + k] ? 0.5F * (float)(codes[i % N * K + k] - 8) : 0;
        require(y[i] == expected, "a result is wrong", 1);
    }
    printf("all %d results are right, on %s\n", M * N, qk_context_target(context));
    qk_op_destroy(op);
    qk_context_destroy(context);
    return 0;
}
