/* Debian's libjansson.a is built for programs: it reaches stdin in a way that a shared library cannot. Only json_loadf
 * does so, and we never call that, so the linker points it here. */
#include <stdio.h>

FILE *__wrap_stdin; /* NOLINT: the linker chooses the name */
