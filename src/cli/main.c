#include "cli/arguments.h"

#include <errno.h>

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_BAD_INPUT = 2, EXIT_NO_GPU = 3 };

static const qk_cli_command *const commands[] = {&qk_cli_demo, &qk_cli_doctor,  &qk_cli_inspect, &qk_cli_warm,
                                                 &qk_cli_run,  &qk_cli_dequant, &qk_cli_check,   &qk_cli_bench,
                                                 &qk_cli_tune, &qk_cli_source,  &qk_cli_cache};

static void print_overview(FILE *stream) {
    fputs("qkiln multiplies activations by quantised weights on NVIDIA GPUs.\n\n"
          "Usage:\n  qkiln COMMAND [OPTIONS]\n  qkiln COMMAND --help\n  qkiln --version\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < QK_COUNT_OF(commands); i++)
        fprintf(stream, "  %-9s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nExamples:\n"
          "  qkiln doctor\n"
          "  qkiln warm --n 4096 --k 4096 --m 1..4096 --arch sm_90a\n"
          "  qkiln run ./model --layer model.layers.0.mlp.down_proj --input x.safetensors -o y.safetensors\n\n"
          "Exit status: 0 done, 1 failed, 2 bad usage or input, 3 no usable GPU.\n",
          stream);
}

static int exit_code_of(qk_status status) {
    switch (status) {
    case QK_OK: return EXIT_DONE;
    case QK_ERR_MISALIGNED:
    case QK_ERR_SIZE:
    case QK_ERR_OVERFLOW:
    case QK_ERR_ENUM:
    case QK_ERR_UNSUPPORTED:
    case QK_ERR_TRUNCATED:
    case QK_ERR_MALFORMED:
    case QK_ERR_NOT_FOUND: return EXIT_BAD_INPUT;
    case QK_ERR_NO_DRIVER:
    case QK_ERR_NO_DEVICE: return EXIT_NO_GPU;
    default: return EXIT_FAILED;
    }
}

static qk_status run_command(const char *name, int count, char **arguments, qk_cli *cli) {
    for (size_t i = 0; i < QK_COUNT_OF(commands); i++) {
        if (strcmp(commands[i]->name, name) != 0) continue;
        QK_TRY(qk_cli_parse(commands[i], count, arguments, cli));
        if (!qk_cli_has(cli, "help")) return commands[i]->run(cli);
        qk_cli_print_help(cli);
        return QK_OK;
    }
    return QK_CLI_USAGE("unknown command '%s'; qkiln --help lists them", name);
}

static qk_status dispatch(int count, char **arguments, qk_cli *cli) {
    const char *first = arguments[0];
    const bool help = strcmp(first, "--help") == 0 || strcmp(first, "-h") == 0 || strcmp(first, "help") == 0;
    if (help && count > 1) return run_command(arguments[1], 1, (char *[]){"--help"}, cli);
    if (help) print_overview(stdout);
    else if (strcmp(first, "--version") == 0) printf("qkiln %s\n", qk_version());
    else return run_command(first, count - 1, arguments + 1, cli);
    return QK_OK;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_BAD_INPUT;
    }
    qk_cli cli = {0};
    qk_status status = dispatch(argc - 1, argv + 1, &cli);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == QK_OK)
        status = QK_FAIL(QK_ERR_IO, "cannot write to standard output: %s", strerror(errno));
    if (status == QK_OK) return cli.failed ? EXIT_FAILED : EXIT_DONE;
    fputs("qkiln: error: ", stderr);
    qk_cli_print_message(stderr, qk_last_error());
    fputc('\n', stderr);
    return exit_code_of(status);
}
