#ifndef QK_CLI_BENCH_FORMATS_H
#define QK_CLI_BENCH_FORMATS_H

#include "cli/arguments.h"
#include "cli/check_session.h"

/* qkiln bench --suite formats. */
qk_status qk_bench_formats(qk_cli *cli);

#endif
