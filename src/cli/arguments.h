/* The frame's own side of cli.h. */
#ifndef QK_CLI_ARGUMENTS_H
#define QK_CLI_ARGUMENTS_H

#include "cli/cli.h"

extern const qk_cli_option qk_cli_weight_options[], qk_cli_kernel_option_list[], qk_cli_token_options[];

/* Parses the arguments after the command's name. It moves the operands to the front of `arguments`. */
qk_status qk_cli_parse(const qk_cli_command *command, int count, char **arguments, qk_cli *cli);

void qk_cli_print_help(const qk_cli *cli);
/* Like qk_cli_print_name, but keeps line breaks, as a compiler's log has them. */
void qk_cli_print_message(FILE *stream, const char *message);

#endif
