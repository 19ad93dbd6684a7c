/* A decode loop as a server runs it: kernels from a warmed cache, one CUDA graph for each padded batch size, and a
 * batch that changes with every step. The model is a stack of layers that each turn a token by one channel, so that
 * the result is easy to check. */
#include "common.h"

enum { WIDTH = 256, GROUP = 128, LAYERS = 2, GRAPHS = 5, MAX_BATCH = 1 << (GRAPHS - 1), STEPS = 12 };

typedef struct model {
    qk_op *op; /* holds no weights, so layers of one shape share it */
    void *weights[LAYERS];
    void *states[2]; /* the layers go back and forth between these, and end in the first */
    void *workspace;
    size_t workspace_bytes;
} model;

static qk_op_desc layer_desc(void) { return qk_op_desc_for(WIDTH, WIDTH, QK_UINT4, QK_F16); }

/* What `qkiln warm` does when an image is built. Given a target, a context needs no GPU. */
static void warm_cache(const char *target) {
    qk_context_desc desc = qk_context_desc_default();
    const qk_op_desc layer = layer_desc();
    qk_context *context = NULL;
    qk_op *op = NULL;
    desc.target = target;
    QK(qk_context_create(&desc, &context));
    QK(qk_op_create(context, &layer, &op));
    QK(qk_op_prepare(op, MAX_BATCH));
    qk_op_destroy(op);
    qk_context_destroy(context);
}

static model load_model(qk_context *context, CUstream stream) {
    static uint8_t codes[WIDTH * WIDTH];
    static uint16_t scales[WIDTH * WIDTH / GROUP];
    for (int i = 0; i < WIDTH * WIDTH; i++) codes[i] = i / WIDTH == (i + 1) % WIDTH ? 9 : 8; /* the zero is 8 */
    for (int i = 0; i < WIDTH * WIDTH / GROUP; i++) scales[i] = F16_ONE;
    const qk_source source =
        qk_source_for(QK_LAYOUT_PLAIN, on_device(codes, sizeof codes), on_device(scales, sizeof scales), NULL);
    CUDA(cuCtxSynchronize()); /* our stream does not wait for those copies */

    model loaded = {0};
    const qk_op_desc layer = layer_desc();
    QK(qk_op_create(context, &layer, &loaded.op));
    QK(qk_op_prepare(loaded.op, MAX_BATCH)); /* after this, no launch compiles or loads */
    for (int i = 0; i < LAYERS; i++) {
        loaded.weights[i] = on_device(NULL, qk_packed_size(loaded.op));
        QK(qk_pack(loaded.op, &source, loaded.weights[i], stream));
    }
    for (int i = 0; i < 2; i++) loaded.states[i] = on_device(NULL, sizeof(uint16_t[MAX_BATCH][WIDTH]));
    loaded.workspace_bytes = qk_workspace_size(loaded.op, MAX_BATCH);
    if (loaded.workspace_bytes) loaded.workspace = on_device(NULL, loaded.workspace_bytes);
    return loaded;
}

static CUgraphExec capture_step(const model *net, int batch, CUstream stream) {
    CUgraph graph = NULL;
    CUgraphExec step = NULL;
    CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (int i = 0; i < LAYERS; i++) {
        qk_args args = qk_args_for(batch, net->states[i % 2], net->weights[i], net->states[(i + 1) % 2]);
        args.workspace = net->workspace;
        args.workspace_bytes = net->workspace_bytes;
        QK(qk_matmul(net->op, &args, stream));
    }
    CUDA(cuStreamEndCapture(stream, &graph));
    CUDA(cuGraphInstantiateWithFlags(&step, graph, 0));
    CUDA(cuGraphDestroy(graph));
    return step;
}

/* The rows that pad a batch hold whatever was there before, which reaches no other row. */
static void decode(const model *net, const CUgraphExec graphs[GRAPHS], int batch, int step, CUstream stream) {
    uint16_t tokens[MAX_BATCH][WIDTH] = {{0}};
    const size_t bytes = (size_t)batch * sizeof tokens[0];
    const CUdeviceptr state = (CUdeviceptr)(uintptr_t)net->states[0];
    int graph = 0;
    while (1 << graph < batch) graph++;
    for (int row = 0; row < batch; row++) tokens[row][row + step] = F16_HALF;
    CUDA(cuMemcpyHtoDAsync(state, tokens, bytes, stream));
    CUDA(cuGraphLaunch(graphs[graph], stream));
    CUDA(cuMemcpyDtoHAsync(tokens, state, bytes, stream));
    CUDA(cuStreamSynchronize(stream));
    for (int row = 0; row < batch; row++)
        for (int i = 0; i < WIDTH; i++)
            require(tokens[row][i] == (i == row + step + LAYERS ? F16_HALF : 0), "a result is wrong", 1);
}

static int64_t counter(const qk_context *context, qk_counter which) {
    int64_t value = 0;
    QK(qk_context_counter(context, which, &value));
    return value;
}

int main(void) {
    CUstream stream = NULL;
    use_first_gpu();
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

    qk_context *context = NULL;
    qk_context_desc desc = qk_context_desc_default();
    desc.on_miss = QK_MISS_REFUSE; /* an error is better than a stalled request */
    QK(qk_context_create(&desc, &context));
    warm_cache(qk_context_target(context));

    const model net = load_model(context, stream);
    CUgraphExec graphs[GRAPHS];
    for (int i = 0; i < GRAPHS; i++) graphs[i] = capture_step(&net, 1 << i, stream);
    for (int step = 0; step < STEPS; step++) decode(&net, graphs, 1 + step * 7 % MAX_BATCH, step, stream);

    require(counter(context, QK_COUNTER_COMPILES) == 0, "the cache was not warm: is it writable?", 1);
    require(counter(context, QK_COUNTER_LATE_LOADS) == 0, "a launch had to load a kernel", 1);
    printf("%d steps are right on %s, with %d kernels from the cache and none compiled\n", STEPS,
           qk_context_target(context), (int)counter(context, QK_COUNTER_CACHE_HITS));
    for (int i = 0; i < GRAPHS; i++) CUDA(cuGraphExecDestroy(graphs[i]));
    qk_op_destroy(net.op);
    qk_context_destroy(context);
    return 0;
}
