#include "rig.h"

#include "harness/guarded.h"

#include <stdio.h>

enum { EXIT_SKIPPED = 77, MAX_HELD = 1024 };

struct rig rig;

static struct held {
    qk_op *op;
    void *host;
    qk_guarded device;
} held[MAX_HELD];
static int held_count;

static struct held *hold(void) {
    if (held_count == MAX_HELD) FAIL("a test holds more than %d things", MAX_HELD);
    held[held_count] = (struct held){0};
    return &held[held_count++];
}

qk_op *new_op(const qk_op_desc *desc) {
    qk_op **op = &hold()->op;
    OK(qk_op_create(rig.context, desc, op));
    return *op;
}

void *new_zeros(size_t bytes) {
    void *host = hold()->host = calloc(bytes + 1, 1);
    if (!host) FAIL("cannot allocate %zu bytes", bytes);
    return host;
}

/* The simulator sees any access beyond a buffer that has no guards, reads too. */
void *new_output(size_t bytes) {
    qk_guarded *buffer = &hold()->device;
    OK(qk_guarded_create(&rig.gpu, bytes, rig.gpu.simulated, buffer));
    return buffer->data;
}

void *on_device(const void *host, size_t bytes) {
    void *device = new_output(bytes);
    if (bytes) OK(qk_gpu_upload(&rig.gpu, device, host, bytes));
    return device;
}

void *on_host(const void *device, size_t bytes) {
    void *host = new_zeros(bytes);
    if (bytes) OK(qk_gpu_download(&rig.gpu, host, device, bytes));
    return host;
}

int release_all(void **state) {
    (void)state;
    qk_verdict verdict = {0};
    while (held_count) {
        struct held *item = &held[--held_count];
        if (item->device.data && qk_judge_guards(&rig.gpu, &item->device, "a buffer", &verdict) != QK_OK)
            qk_verdict_fail(&verdict, "%s", qk_last_error());
        qk_guarded_free(&rig.gpu, &item->device);
        qk_op_destroy(item->op);
        free(item->host);
    }
    if (verdict.failed) print_error("%s\n", verdict.why);
    return verdict.failed ? -1 : 0;
}

void expect_refusal(qk_status status, qk_status expected, const char *part_of_message) {
    if (status != expected || !strstr(qk_last_error(), part_of_message))
        FAIL("got %s and \"%s\", not %s and \"%s\"", qk_status_name(status), qk_last_error(), qk_status_name(expected),
             part_of_message);
}

int main(void) {
    qk_status status = qk_gpu_open(0, &rig.gpu);
    if (status == QK_OK) status = qk_context_create(NULL, &rig.context);
    const bool absent = status == QK_ERR_NO_DRIVER || status == QK_ERR_NO_DEVICE;
    int code = absent ? EXIT_SKIPPED : EXIT_FAILURE;
    if (status == QK_OK) {
        rig.has_fp8 = strtol(qk_context_target(rig.context) + strlen("sm_"), NULL, 10) >= 89;
        code = run_activation_tests() + run_weight_tests() ? EXIT_FAILURE : EXIT_SUCCESS;
    } else {
        fprintf(stderr, "%s: %s\n", absent ? "skipped" : "failed", qk_last_error());
    }
    qk_context_destroy(rig.context);
    qk_gpu_close(&rig.gpu);
    return code;
}
