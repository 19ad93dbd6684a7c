/* Assertions on the library's statuses. */
#ifndef QK_TESTS_SUPPORT_H
#define QK_TESTS_SUPPORT_H

#include "tests/kernels/support.h"

/* Demands a status, and a message that holds `words`. */
#define EXPECT_ERROR(call, status, words)                                                                              \
    do {                                                                                                               \
        const qk_status got_ = (call);                                                                                 \
        if (got_ != (status) || !strstr(qk_last_error(), words))                                                       \
            FAIL("wanted %s with \"%s\", got %s: %s", qk_status_name(status), words, qk_status_name(got_),             \
                 qk_last_error());                                                                                     \
    } while (0)

#endif
