/* host_costs [--quick]: what the library costs the host: a cold first call, a first call from the disk cache, and a
 * warm call beside a bare launch. --quick takes small sizes and judges nothing, which suits the simulator. */
#include "cache/rows.h"
#include "cache/schema.h"
#include "harness/gpu.h"
#include "runtime/tools.h"
#include "tests/cache/support.h"

enum { EXIT_SKIPPED = 77, MOST_SAMPLES = 301, CUBIN_BYTES = 40000 };

typedef struct sizes {
    int64_t layer, max_m;
    int large_cache, first_calls, batches;
    int batch; /* launches between two waits: far too few to fill the driver's queue */
} sizes;

static const sizes full_sizes = {4096, 4096, 10000, 21, MOST_SAMPLES, 32}, quick_sizes = {256, 1, 200, 3, 3, 2};

typedef struct bench {
    const sizes *sizes;
    qk_gpu gpu;
    qk_context *context;
    qk_op *op;
    void *x, *weights, *y; /* all zeros, which the host cannot tell from a real layer */
    int missed;
} bench;

static int compare(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return a < b ? -1 : a > b;
}

static double median(double *samples, int count) {
    qsort(samples, (size_t)count, sizeof *samples, compare);
    return samples[count / 2];
}

static void end_row(bench *b, double value, double limit) {
    if (b->sizes == &full_sizes) {
        printf("  (at most %g: %s)", limit, value <= limit ? "met" : "MISSED");
        b->missed += !(value <= limit);
    }
    printf("\n");
}

static void close_op(bench *b) {
    qk_op_destroy(b->op);
    qk_context_destroy(b->context);
    b->op = NULL;
    b->context = NULL;
}

static qk_status open_op(bench *b, const char *cache_path, qk_miss_policy policy) {
    qk_context_desc desc = qk_context_desc_default();
    desc.cache_path = cache_path;
    desc.on_miss = policy;
    const qk_op_desc layer = qk_op_desc_for(b->sizes->layer, b->sizes->layer, QK_UINT4, QK_F16);
    QK_TRY(qk_context_create(&desc, &b->context));
    return qk_op_create(b->context, &layer, &b->op);
}

static qk_status allocate_zeros(bench *b, size_t bytes, void **device) {
    QK_TRY(qk_gpu_allocate(&b->gpu, bytes, device));
    QK_TRY(qk_gpu_fill(&b->gpu, *device, 0, bytes));
    return qk_gpu_wait(&b->gpu);
}

static qk_status allocate(bench *b) {
    const size_t matrix_bytes = (size_t)(b->sizes->max_m * b->sizes->layer) * 2;
    QK_TRY(open_op(b, "", QK_MISS_REFUSE));
    QK_TRY(allocate_zeros(b, qk_packed_size(b->op), &b->weights));
    QK_TRY(allocate_zeros(b, matrix_bytes, &b->x));
    return allocate_zeros(b, matrix_bytes, &b->y);
}

typedef struct first_call {
    double create, call; /* seconds to make a context and an op, and from then until the product is complete */
} first_call;

static qk_status time_first_call(bench *b, const char *cache_path, qk_miss_policy policy, int64_t m, first_call *time) {
    const qk_args args = qk_args_for(m, b->x, b->weights, b->y);
    close_op(b);
    const double start = qk_seconds();
    QK_TRY(open_op(b, cache_path, policy));
    const double created = qk_seconds();
    QK_TRY(qk_matmul(b->op, &args, b->gpu.stream));
    QK_TRY(qk_gpu_wait(&b->gpu));
    *time = (first_call){created - start, qk_seconds() - created};
    return QK_OK;
}

/* Each has an empty cache of its own. The first of them all loads NVRTC too. */
static qk_status time_cold_calls(bench *b) {
    static const int64_t tokens[] = {1, 1, 16, 64, 128, 256, 4096};
    for (size_t i = 0; i < QK_COUNT_OF(tokens) && tokens[i] <= b->sizes->max_m; i++) {
        char path[32];
        first_call time;
        snprintf(path, sizeof path, "cold-%zu.db", i);
        QK_TRY(time_first_call(b, path, QK_MISS_COMPILE, tokens[i], &time));
        printf("cold call, m=%-4d %-17s %6.3f s", (int)tokens[i], i ? "" : "and loading NVRTC", time.call);
        end_row(b, time.call, tokens[i] <= 64 ? 1 : 2);
    }
    return QK_OK;
}

/* In one transaction, as a commit for each row would take a minute. */
static qk_status add_rows(const char *path, int count) {
    const qk_binary binary = make_binary(0, CUBIN_BYTES, COMPILER);
    qk_db db;
    qk_db_open(&db, path, QK_DB_CREATE, 1);
    qk_schema_begin_write(&db);
    for (int i = 0; i < count; i++) {
        const qk_kernel_row row = {key_of(i), COMPILER, "filler", "sm_90a", binary.bytes, binary.size, i};
        qk_kernel_insert(&db, &row);
    }
    qk_db_script(&db, "COMMIT");
    free(binary.bytes);
    return qk_db_close(&db);
}

/* The refusing policy proves that the kernel came from the file. */
static qk_status time_cached_calls(bench *b, const char *path, int entries) {
    double creates[MOST_SAMPLES], calls[MOST_SAMPLES];
    const int count = b->sizes->first_calls;
    QK_TRY(add_rows(path, entries - 1));
    for (int i = 0; i < count; i++) {
        first_call time;
        QK_TRY(time_first_call(b, path, QK_MISS_REFUSE, 1, &time));
        creates[i] = 1e3 * time.create;
        calls[i] = 1e3 * time.call;
    }
    const double call = median(calls, count);
    printf("cached call, %5d entries: context and op %.2f ms, then the call %.2f ms, at worst %.2f", entries,
           median(creates, count), call, calls[count - 1]);
    end_row(b, call, 5);
    return QK_OK;
}

/* Microseconds for each launch of one batch: of `bare`, or through qk_matmul if that is NULL. */
static qk_status time_batch(bench *b, const qk_args *args, qk_launch *bare, double *microseconds) {
    void *parameters[] = {bare ? bare->arguments : NULL};
    const double start = qk_seconds();
    for (int i = 0; i < b->sizes->batch; i++)
        QK_TRY(bare ? QK_CUDA(b->gpu.driver, LaunchKernelEx, &bare->config, bare->function, parameters, NULL)
                    : qk_matmul(b->op, args, b->gpu.stream));
    *microseconds = 1e6 * (qk_seconds() - start) / b->sizes->batch;
    return qk_gpu_wait(&b->gpu);
}

/* Without a workspace a product is one launch on either loop. The two take turns at going first. */
static qk_status time_warm_calls(bench *b, int64_t m) {
    const qk_args args = qk_args_for(m, b->x, b->weights, b->y);
    const int count = b->sizes->batches;
    double times[2][MOST_SAMPLES];
    qk_launch launch;
    QK_TRY(qk_matmul_describe(b->op, &args, b->gpu.stream, &launch));
    for (int i = 0; i < 2 * count; i++) {
        const int bare = (i + i / 2) % 2;
        QK_TRY(time_batch(b, &args, bare ? &launch : NULL, &times[bare][i / 2]));
    }
    const double ours = median(times[0], count), bare = median(times[1], count);
    printf("warm call, m=%-4d qk_matmul %.2f us, bare launch %.2f us, difference %.2f us", (int)m, ours, bare,
           ours - bare);
    end_row(b, ours - bare, 1);
    return QK_OK;
}

static qk_status run(bench *b) {
    QK_TRY(qk_gpu_open(0, &b->gpu));
    printf("%s%s, n=k=%d\n", b->gpu.name, b->gpu.simulated ? " (simulated)" : "", (int)b->sizes->layer);
    QK_TRY(allocate(b));
    QK_TRY(time_cold_calls(b));
    QK_TRY(time_cached_calls(b, "cold-0.db", 100));
    QK_TRY(time_cached_calls(b, "cold-1.db", b->sizes->large_cache));
    close_op(b);
    QK_TRY(open_op(b, "cold-0.db", QK_MISS_COMPILE));
    for (int64_t m = 1; m <= b->sizes->max_m && m <= 256; m *= 16) QK_TRY(time_warm_calls(b, m));
    return QK_OK;
}

int main(int argc, char **argv) {
    bench b = {.sizes = argc > 1 && strcmp(argv[1], "--quick") == 0 ? &quick_sizes : &full_sizes};
    if (enter_scratch_folder(NULL) != 0) return EXIT_FAILURE;
    const qk_status status = run(&b);
    if (status != QK_OK) fprintf(stderr, "%s\n", qk_last_error());
    close_op(&b);
    void *const buffers[] = {b.x, b.weights, b.y};
    for (size_t i = 0; i < QK_COUNT_OF(buffers); i++) qk_gpu_free(&b.gpu, buffers[i]);
    qk_gpu_close(&b.gpu);
    leave_scratch_folder(NULL);
    if (status == QK_ERR_NO_DRIVER || status == QK_ERR_NO_DEVICE) return EXIT_SKIPPED;
    return status == QK_OK && b.missed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
