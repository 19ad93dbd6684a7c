#include "harness/cublas.h"

#include "base/library.h"
#include "base/text.h"

#include <dlfcn.h>
#include <stdlib.h>

/* The values of cuBLAS's enums, whose header the build does not have. */
enum { AS_IT_IS = 0, TRANSPOSED = 1, REAL_F32 = 0, REAL_F16 = 2, COMPUTE_F32 = 68, DEFAULT_ALGORITHM = -1 };
enum { WORKSPACE_BYTES = 64 << 20 };

struct qk_cublas {
    const qk_gpu *gpu;
    void *handle, *workspace;
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*set_stream)(void *handle, qk_stream stream);
    int (*set_workspace)(void *handle, void *workspace, size_t bytes);
    int (*gemm)(void *handle, int a_order, int b_order, int m, int n, int k, const void *alpha, const void *a,
                int a_type, int a_stride, const void *b, int b_type, int b_stride, const void *beta, void *c,
                int c_type, int c_stride, int compute_type, int algorithm);
    int (*batched_gemm)(void *handle, int a_order, int b_order, int m, int n, int k, const void *alpha, const void *a,
                        int a_type, int a_stride, long long a_step, const void *b, int b_type, int b_stride,
                        long long b_step, const void *beta, void *c, int c_type, int c_stride, long long c_step,
                        int batch, int compute_type, int algorithm);
};

static qk_status outcome(const char *function, int code) {
    return code == 0 ? QK_OK : QK_FAIL(QK_ERR_DRIVER, "%s failed with status %d", function, code);
}

/* The library is never closed: it leaves handlers that run at exit. */
static void *open_library(void) {
    static const char *const usual[] = {"libcublas.so.13", "libcublas.so.12", "/usr/local/cuda/lib64/libcublas.so.13",
                                        "/usr/local/cuda/lib64/libcublas.so.12"};
    const char *named = qk_environment("QKILN_CUBLAS_LIB");
    if (named) return dlopen(named, RTLD_LAZY | RTLD_LOCAL);
    void *library = NULL;
    for (size_t i = 0; i < QK_COUNT_OF(usual) && !library; i++) library = dlopen(usual[i], RTLD_LAZY | RTLD_LOCAL);
    return library;
}

static qk_status start(qk_cublas *cublas) {
    void *library = open_library();
    if (!library) return QK_FAIL(QK_ERR_NOT_FOUND, "cannot load cuBLAS (QKILN_CUBLAS_LIB can name it): %s", dlerror());
    if (!qk_library_function(library, "cublasCreate_v2", &cublas->create) ||
        !qk_library_function(library, "cublasDestroy_v2", &cublas->destroy) ||
        !qk_library_function(library, "cublasSetStream_v2", &cublas->set_stream) ||
        !qk_library_function(library, "cublasSetWorkspace_v2", &cublas->set_workspace) ||
        !qk_library_function(library, "cublasGemmStridedBatchedEx", &cublas->batched_gemm) ||
        !qk_library_function(library, "cublasGemmEx", &cublas->gemm))
        return QK_FAIL(QK_ERR_NOT_FOUND, "the cuBLAS library lacks a function: %s", dlerror());
    QK_TRY(qk_gpu_allocate(cublas->gpu, WORKSPACE_BYTES, &cublas->workspace));
    QK_TRY(outcome("cublasCreate", cublas->create(&cublas->handle)));
    /* In this order, because setting the stream forgets the workspace. */
    QK_TRY(outcome("cublasSetStream", cublas->set_stream(cublas->handle, cublas->gpu->stream)));
    return outcome("cublasSetWorkspace", cublas->set_workspace(cublas->handle, cublas->workspace, WORKSPACE_BYTES));
}

qk_status qk_cublas_open(const qk_gpu *gpu, qk_cublas **cublas) {
    *cublas = calloc(1, sizeof **cublas);
    if (!*cublas) return QK_FAIL_MEMORY();
    (*cublas)->gpu = gpu;
    const qk_status status = start(*cublas);
    if (status == QK_OK) return QK_OK;
    qk_cublas_close(*cublas);
    *cublas = NULL;
    return status;
}

void qk_cublas_close(qk_cublas *cublas) {
    if (!cublas) return;
    if (cublas->handle) cublas->destroy(cublas->handle);
    qk_gpu_free(cublas->gpu, cublas->workspace);
    free(cublas);
}

/* cuBLAS is column-major, so to it this is y^T[N,M] = w[N,K] * x^T[K,M], with w stored transposed. */
qk_status qk_cublas_multiply(const qk_cublas *cublas, int64_t m, int64_t n, int64_t k, const void *x, const void *w,
                             void *y) {
    const float one = 1, zero = 0;
    return outcome("cublasGemmEx",
                   cublas->gemm(cublas->handle, TRANSPOSED, AS_IT_IS, (int)n, (int)m, (int)k, &one, w, REAL_F16, (int)k,
                                x, REAL_F16, (int)k, &zero, y, REAL_F16, (int)n, COMPUTE_F32, DEFAULT_ALGORITHM));
}

qk_status qk_cublas_gemv(const qk_cublas *cublas, const qk_gemv_desc *desc, const qk_gemv_args *args) {
    const float one = 1, zero = 0;
    const int order = desc->layout == QK_GEMV_NK ? TRANSPOSED : AS_IT_IS;
    const int y_type = desc->output == QK_F32 ? REAL_F32 : REAL_F16;
    const int n = (int)args->n, k = (int)args->k, stride = (int)args->row_stride;
    if (args->batch == 1)
        return outcome("cublasGemmEx",
                       cublas->gemm(cublas->handle, order, AS_IT_IS, n, 1, k, &one, args->matrix, REAL_F16, stride,
                                    args->x, REAL_F16, k, &zero, args->y, y_type, n, COMPUTE_F32, DEFAULT_ALGORITHM));
    return outcome("cublasGemmStridedBatchedEx",
                   cublas->batched_gemm(cublas->handle, order, AS_IT_IS, n, 1, k, &one, args->matrix, REAL_F16, stride,
                                        args->matrix_stride, args->x, REAL_F16, k, args->x_stride, &zero, args->y,
                                        y_type, n, args->y_stride, (int)args->batch, COMPUTE_F32, DEFAULT_ALGORITHM));
}
