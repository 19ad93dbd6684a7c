#ifndef QK_CLI_BENCH_GEMV_H
#define QK_CLI_BENCH_GEMV_H

#include "cli/cli.h"

/* qkiln bench --suite gemv. */
qk_status qk_bench_gemv(qk_cli *cli);

#endif
