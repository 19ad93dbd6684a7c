/* A dense GEMV's handle, and what the tool and the tests need of it beyond qkiln_gemv.h. */
#ifndef QK_RUNTIME_GEMV_H
#define QK_RUNTIME_GEMV_H

#include "kernel_src/gemv/arguments.h"
#include "plan/gemv.h"
#include "runtime/kernel.h"

/* The narrow kernel reads the matrix an element at a time, so its rows may start anywhere. Both give the same bits. */
enum { QK_GEMV_WIDE, QK_GEMV_NARROW, QK_GEMV_KERNELS };

struct qk_gemv {
    qk_context *context;
    qk_gemv_desc desc; /* with its defaults settled */
    qk_kernel *kernels[QK_GEMV_KERNELS];
    atomic_int max_split; /* 0 until a kernel is loaded, and the driver can be asked */
};

/* The kernels of every type and layout, for warming. */
enum { QK_ALL_GEMV_KERNELS = 2 * 2 * QK_GEMV_KERNELS };
qk_status qk_all_gemv_kernels(qk_context *context, qk_kernel *kernels[QK_ALL_GEMV_KERNELS]);

qk_status qk_gemv_read_desc(const qk_gemv_desc *desc, qk_gemv_desc *settled);
/* Checks a caller's arguments, and copies them with the defaults filled in. Pointers may be anything where there is
 * nothing to do. */
qk_status qk_gemv_read_args(const qk_gemv_desc *desc, const qk_gemv_args *args, qk_gemv_args *settled);

/* These take settled arguments. The plan is qk_gemv_run's, once a kernel has been loaded. */
qk_gemv_plan qk_gemv_plan_for(const qk_gemv *gemv, const qk_gemv_args *args);
qk_gemv_arguments qk_gemv_kernel_arguments(const qk_gemv *gemv, const qk_gemv_args *args, qk_gemv_plan plan);

/* qk_gemv_run with any plan whose split the context has room for, or with its own for NULL. */
qk_status qk_gemv_run_with_plan(qk_gemv *gemv, const qk_gemv_plan *plan, const qk_gemv_args *args, qk_stream stream);

#endif
