/* cuBLAS's fp16 product, to compare times with. It is opened at run time, as nothing else needs it. */
#ifndef QK_HARNESS_CUBLAS_H
#define QK_HARNESS_CUBLAS_H

#include "harness/gpu.h"
#include "qkiln_gemv.h"

typedef struct qk_cublas qk_cublas;

/* Opens QKILN_CUBLAS_LIB, else the first cuBLAS in the usual places. It works on the GPU's stream. */
qk_status qk_cublas_open(const qk_gpu *gpu, qk_cublas **cublas);
void qk_cublas_close(qk_cublas *cublas);

/* y[M,N] = x[M,K] * w[N,K]^T, all in fp16 on the device, with fp32 sums. */
qk_status qk_cublas_multiply(const qk_cublas *cublas, int64_t m, int64_t n, int64_t k, const void *x, const void *w,
                             void *y);
/* The bare products of a dense fp16 GEMV, whose types and strides are all given. Indices are ignored. */
qk_status qk_cublas_gemv(const qk_cublas *cublas, const qk_gemv_desc *desc, const qk_gemv_args *args);

#endif
