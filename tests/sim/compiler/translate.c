#include "compiler.h"
#include "jit/embedded.h"

static const char FILE_MARK[] = "#line 1 \"";
enum { MARK_LENGTH = sizeof FILE_MARK - 1 };

static bool starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

static bool write_host_file(const char *path, size_t length, FILE *translated, FILE *log) {
    for (const qk_embedded_file *file = qk_embedded_files; file->name; file++)
        if (strlen(file->name) == length && starts_with(path, file->name))
            return fprintf(translated, "#line 1 \"sim/%s\"\n%s\n", file->name, file->text) > 0;
    fprintf(log, "error: the simulator has no host version of %.*s\n", (int)length, path);
    return false;
}

bool sim_translate(const char *source, sim_arch arch, FILE *translated, FILE *log) {
    fprintf(translated, "#define __CUDA_ARCH__ %d\n#define SIM_ARCH_SUFFIX %d\n", arch.capability * 10, arch.suffix);
    bool ok = write_host_file("abi.h", strlen("abi.h"), translated, log) &&
              write_host_file("prelude.cuh", strlen("prelude.cuh"), translated, log);
    fprintf(translated, "%spreamble\"\n", FILE_MARK);
    bool swapped = false;
    for (const char *line = source; ok && *line;) {
        const size_t length = strcspn(line, "\n");
        if (starts_with(line, FILE_MARK)) {
            const char *path = line + MARK_LENGTH;
            swapped = starts_with(path, "ptx/");
            if (swapped) ok = write_host_file(path, strcspn(path, "\"\n"), translated, log);
        }
        if (!swapped) fprintf(translated, "%.*s\n", (int)length, line);
        line += length + (line[length] == '\n');
    }
    return ok;
}
