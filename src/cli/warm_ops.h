/* The ops that `warm` is asked for: a model's, a record's, or the one that the options describe. */
#ifndef QK_CLI_WARM_OPS_H
#define QK_CLI_WARM_OPS_H

#include "cli/checkpoint.h"
#include "cli/op_list.h"

qk_status qk_cli_list_ops(const qk_cli *cli, qk_cli_ops *ops);

#endif
