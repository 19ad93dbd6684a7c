#include "compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* The child's descriptor for its output. Ours are all higher, so that no dup2 overwrites another's source. */
enum { OBJECT_DESCRIPTOR = 3 };

/* Part of the binary format's hash, as is all of this folder. -O1 compiles for longer, and -O0 runs for longer. */
static const char *const COMMAND[] = {QK_SIM_CXX, "-std=c++17", "-Og", "-w", "-pipe", "-nostdinc", "-nostdlib",
                                      "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti",
                                      "-fno-threadsafe-statics", "-fno-stack-protector", "-fno-strict-aliasing",
                                      "-fno-asynchronous-unwind-tables", "-ffp-contract=off",
                                      "-fsanitize=signed-integer-overflow,integer-divide-by-zero,shift-exponent,bounds",
#ifdef QK_SIM_PATTERN_INIT
                                      /* Fresh registers are poisoned too. */
                                      "-ftrivial-auto-var-init=pattern",
#endif
#ifdef QK_SIM_STACK_REUSE
                                      /* A wgmma's registers stay in use after their scope has ended. */
                                      "-fstack-reuse=none",
#endif
                                      "-Wl,--build-id=none", "-xc++", "-", "-o", "/proc/self/fd/3", NULL};

FILE *sim_memory_file(void) {
    const int first = memfd_create("qkiln-sim", MFD_CLOEXEC);
    if (first < 0) return NULL;
    const int descriptor = fcntl(first, F_DUPFD_CLOEXEC, OBJECT_DESCRIPTOR + 1);
    close(first);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w+");
    if (!file && descriptor >= 0) close(descriptor);
    /* Unbuffered, or a forked child's exit would write our buffer a second time. */
    if (file) setvbuf(file, NULL, _IONBF, 0);
    return file;
}

/* The compiler gets none of the caller's environment, which may preload a sanitizer or name an unusable TMPDIR. */
static int spawn(pid_t *child, int input, int output, int log) {
    char *const environment[] = {(char *)"PATH=" QK_SIM_PATH, (char *)"LC_ALL=C", NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, OBJECT_DESCRIPTOR);

    /* A group of its own lets it outlive a killed caller by a moment, and remove its temporary object file. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGCHLD);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

    const int error = posix_spawn(child, COMMAND[0], &actions, &attributes, (char *const *)COMMAND, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

bool sim_run_host_compiler(FILE *translated, FILE *object, FILE *log) {
    rewind(translated);
    pid_t child = 0;
    const int error = spawn(&child, fileno(translated), fileno(object), fileno(log));
    if (error) {
        fprintf(log, "error: cannot run %s: %s\n", COMMAND[0], strerror(error));
        return false;
    }
    /* If the program reaps our child itself the status is lost, and the output alone must tell. */
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
    struct stat output;
    return status == 0 && fstat(fileno(object), &output) == 0 && output.st_size > 0;
}
