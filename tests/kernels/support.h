/* cmocka, and an assertion that prints the library's message. */
#ifndef QK_TESTS_KERNELS_SUPPORT_H
#define QK_TESTS_KERNELS_SUPPORT_H

#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

/* cmocka's failure does not return, but only the abort tells static analysis so. */
#define FAIL(...)                                                                                                      \
    do {                                                                                                               \
        fail_msg(__VA_ARGS__);                                                                                         \
        abort();                                                                                                       \
    } while (0)

#define OK(call)                                                                                                       \
    do {                                                                                                               \
        const qk_status status_ = (call);                                                                              \
        if (status_ != QK_OK) FAIL("%s: %s", qk_status_name(status_), qk_last_error());                                \
    } while (0)

#define TEST(name) void name(__attribute__((unused)) void **state)

#endif
