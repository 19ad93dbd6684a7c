/* What the unit and serving tests share. */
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

/* Cuts a struct to the size that an older header gave it. What follows is garbage, as in that caller's memory. */
static inline void make_older(void *structure, size_t size, size_t full_size) {
    memcpy(structure, &size, sizeof size);
    memset((char *)structure + size, 0xA5, full_size - size);
}

#endif
