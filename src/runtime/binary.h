/* Where a kernel's binary comes from: the cache, or else the compiler. */
#ifndef QK_RUNTIME_BINARY_H
#define QK_RUNTIME_BINARY_H

#include "runtime/kernel.h"

/* A miss is a success that leaves binary->bytes NULL. */
qk_status qk_binary_look_up(const qk_kernel *kernel, qk_binary *binary);
/* Whether a look-up would hit. It is not counted as one. */
qk_status qk_binary_is_cached(const qk_kernel *kernel, bool *cached);
/* Compiles and stores it, unless another process does so first. */
qk_status qk_binary_build(const qk_kernel *kernel, bool late, qk_binary *binary);

#endif
