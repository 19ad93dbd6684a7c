/* The two steps of a compile. Each explains a failure in `log`. */
#ifndef QK_SIM_COMPILER_H
#define QK_SIM_COMPILER_H

#include "binary.h"

#include <stdio.h>

/* Writes `source` with each file under ptx/ swapped for its host version. */
bool sim_translate(const char *source, sim_arch arch, FILE *translated, FILE *log);

/* Runs the host's C++ compiler from one in-memory file to another. */
bool sim_run_host_compiler(FILE *translated, FILE *object, FILE *log);

/* A file that is never on disk and that no spawned program inherits. NULL on failure. */
FILE *sim_memory_file(void);

#endif
