/* What the qkiln tool and the tests need of the runtime beyond qkiln.h. Not exported. */
#ifndef QK_RUNTIME_TOOLS_H
#define QK_RUNTIME_TOOLS_H

#include "device/driver.h"
#include "plan/plan.h"

/* The op's description with its defaults and its backend settled. */
const qk_problem *qk_op_problem(const qk_op *op);
const qk_target *qk_op_target(const qk_op *op);

/* The plan that qk_matmul uses at this M when it has a workspace, tuned if tuning results were found. */
qk_plan qk_op_plan(const qk_op *op, int64_t m);
/* The name of the kernel that runs a plan of the op, as in qk_op_kernel_name; NULL if it is none of the op's. */
const char *qk_op_plan_kernel(const qk_op *op, const qk_plan *plan);
/* qk_list_candidates, for the op's card, less those of a loaded kernel whose clusters the context has no room for. */
int qk_op_candidates(const qk_op *op, int64_t m, qk_plan plans[QK_MAX_CANDIDATES]);
/* The planner's choice among those for M's bucket, whatever tuning results there are. */
qk_plan qk_op_untuned_plan(const qk_op *op, int64_t m);
/* qk_matmul with any plan that qk_check_plan accepts. Compiles whatever the policy is. */
qk_status qk_matmul_with_plan(qk_op *op, const qk_plan *plan, const qk_args *args, qk_stream stream);
/* The same for qk_matmul_grouped. In both, NULL stands for the op's own choice. */
qk_status qk_matmul_grouped_with_plan(qk_op *op, const qk_plan *plan, const qk_args *args, const int32_t *offsets,
                                      qk_stream stream);
/* Stores the plan for M's bucket on this card model. Ops created from now on use it. */
qk_status qk_op_store_tuning(qk_op *op, int64_t m, const qk_plan *plan, double microseconds);

/* All that cuLaunchKernelEx needs for one kernel. It points into itself, so it cannot be copied. */
typedef struct qk_launch {
    _Alignas(128) unsigned char arguments[512];
    CUlaunchConfig config;
    CUlaunchAttribute attributes[2];
    CUfunction function;
} qk_launch;

/* The main kernel's launch that qk_matmul would make for M >= 1, so that a bare launch can be timed beside it. */
qk_status qk_matmul_describe(qk_op *op, const qk_args *args, qk_stream stream, qk_launch *launch);

/* Compiles, or finds in the cache, and loads a kernel of the tool's own. `body` may include the library's kernel
 * files, and declares its entry point with KERNEL. The function lives as long as the context. */
qk_status qk_context_load_source(qk_context *context, const char *name, const char *body, CUfunction *function);

#endif
