#include "base/library.h"
#include "scenarios.h"

#include <dirent.h>
#include <inttypes.h>
#include <malloc.h>

typedef struct usage {
    int64_t heap_bytes, device_bytes, descriptors, libraries;
} usage;

static int64_t heap_bytes(void) {
    size_t (*sanitizer_bytes)(void) = NULL;
    if (qk_library_function(RTLD_DEFAULT, "__sanitizer_get_current_allocated_bytes", (void *)&sanitizer_bytes))
        return (int64_t)sanitizer_bytes();
    const struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}

static int64_t open_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    if (!folder) FAIL("cannot list this process's descriptors");
    int64_t count = 0;
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static usage measure(void) {
    size_t available = 0, total = 0;
    OK(QK_CUDA(rig.gpu.driver, MemGetInfo, &available, &total));
    return (usage){heap_bytes(), (int64_t)(total - available), open_descriptors(),
                   rig.gpu.simulated ? rig.sim.count(QK_SIM_LIBRARIES) : 0};
}

static qk_status cycle_once(void) {
    const qk_context_desc desc = stock_desc();
    server s = {0};
    qk_status status = qk_context_create(&desc, &s.context);
    if (status == QK_OK) status = qk_op_create(s.context, &rig.layer_desc, &s.op);
    if (status == QK_OK) status = qk_mirror_reset(&rig.gpu, &rig.trial.y, FEW);
    if (status == QK_OK) status = multiply(&s, FEW);
    if (status == QK_OK) status = judge_output(&rig.trial, FEW);
    qk_op_destroy(s.op);
    qk_context_destroy(s.context);
    return status;
}

static void *cycle(void *remaining) {
    int *count = remaining;
    if (QK_CUDA(rig.gpu.driver, CtxSetCurrent, rig.gpu.context) == QK_OK)
        while (*count > 0 && cycle_once() == QK_OK) --*count;
    if (*count > 0) fprintf(stderr, "%s\n", qk_last_error());
    return NULL;
}

/* On a thread that ends, because malloc counts the blocks in a thread's own pool as used. */
static void run_cycles(int count) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, cycle, &count), 0);
    pthread_join(thread, NULL);
    assert_int_equal(count, 0);
}

void cycles_do_not_grow_memory(void) {
    const int cycles = repeats(300, 10000);
    rig.layer_desc.n = 8;
    rig.layer_desc.k = 256;
    rig_open();
    run_cycles(100); /* until the allocator's and the driver's pools are full */
    const usage before = measure();
    run_cycles(cycles);
    const usage after = measure();
    printf("%d cycles grew the heap by %" PRId64 " bytes, and device memory by %" PRId64 "\n", cycles,
           after.heap_bytes - before.heap_bytes, after.device_bytes - before.device_bytes);
    /* The smallest leak takes 32 bytes a cycle, and a driver's pools move by pages of 2 MiB. */
    assert_true(after.heap_bytes - before.heap_bytes < INT64_C(16) * cycles);
    assert_true(after.device_bytes - before.device_bytes <= (rig.gpu.simulated ? 0 : 2 << 20));
    assert_int_equal(after.descriptors, before.descriptors);
    assert_int_equal(after.libraries, before.libraries);
}
