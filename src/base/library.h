/* Shared libraries opened at run time. */
#ifndef QK_BASE_LIBRARY_H
#define QK_BASE_LIBRARY_H

#include <stdbool.h>

#define QK_CUBIN_FORMAT "cubin"

/* Stores a function's address in the function pointer at `slot`, which ISO C gives no cast for. */
bool qk_library_function(void *library, const char *name, void *slot);

/* What kind of binary a compiler makes or a driver loads: QK_CUBIN_FORMAT, unless the library is a stand-in that
 * exports `const char *qkiln_binary_format(void)`. It is part of the cache key, so the kinds never meet. */
const char *qk_library_binary_format(void *library);

#endif
