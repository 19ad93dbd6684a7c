#include "rig.h"

qk_context_desc cold_desc(qk_miss_policy policy) {
    qk_context_desc desc = qk_context_desc_default();
    desc.cache_path = CACHE;
    desc.on_miss = policy;
    desc.log_level = QK_LOG_DEBUG;
    return desc;
}

qk_context_desc stock_desc(void) {
    qk_context_desc desc = cold_desc(QK_MISS_COMPILE);
    desc.cache_path = rig.stock_cache;
    return desc;
}

qk_context_desc offline_desc(void) {
    qk_context_desc desc = cold_desc(QK_MISS_COMPILE);
    desc.target = "sm_90a";
    return desc;
}

static void record(void *user, qk_log_level level, const char *message) {
    server *s = user;
    pthread_mutex_lock(&s->mutex);
    if (s->line_count < (int)QK_COUNT_OF(s->lines)) {
        log_line *line = &s->lines[s->line_count++];
        *line = (log_line){.level = level, .thread = pthread_self()};
        snprintf(line->text, sizeof line->text, "%s", message);
    }
    pthread_mutex_unlock(&s->mutex);
    if (!strstr(message, "compiled qk_") || strstr(message, "qk_finish")) return;
    if (!atomic_exchange(&s->hold_next_compile, 0)) return;
    s->compile_is_held = 1;
    await_flag(&s->release_compile);
}

server *server_open(qk_context_desc desc) {
    server *s = calloc(1, sizeof *s);
    if (!s) FAIL("out of memory");
    pthread_mutex_init(&s->mutex, NULL);
    desc.log = record;
    desc.log_user = s;
    OK(qk_context_create(&desc, &s->context));
    OK(qk_op_create(s->context, &rig.layer_desc, &s->op));
    return s;
}

void server_close(server *s) {
    if (!s) return;
    qk_op_destroy(s->op);
    qk_context_destroy(s->context);
    pthread_mutex_destroy(&s->mutex);
    free(s);
}

int64_t counter(const server *s, qk_counter which) {
    int64_t value = -1;
    OK(qk_context_counter(s->context, which, &value));
    return value;
}

static int count_lines(server *s, qk_log_level level, const char *words, bool this_thread_only) {
    int count = 0;
    pthread_mutex_lock(&s->mutex);
    for (const log_line *line = s->lines; line < s->lines + s->line_count; line++)
        count += (!level || line->level == level) && strstr(line->text, words) &&
                 (!this_thread_only || pthread_equal(line->thread, pthread_self()));
    pthread_mutex_unlock(&s->mutex);
    return count;
}

int count_logged(server *s, qk_log_level level, const char *words) { return count_lines(s, level, words, false); }

bool logged_by_this_thread(server *s, const char *words) { return count_lines(s, 0, words, true) > 0; }

void await_logged(server *s, const char *words) {
    for (const double deadline = qk_seconds() + 60; count_logged(s, 0, words) == 0; sleep_for(0.001))
        if (qk_seconds() > deadline) FAIL("\"%s\" was never logged", words);
}

int kernels_at(const qk_op *op, int64_t m) {
    return qk_op_problem(op)->backend == QK_BACKEND_MMA && qk_op_plan(op, m).split > 1 ? 2 : 1;
}

int kernel_index_at(const qk_op *op, int64_t m) {
    const qk_plan plan = qk_op_plan(op, m);
    for (int i = 0; i < qk_op_kernel_count(op); i++)
        if (strcmp(qk_op_kernel_name(op, i), qk_op_plan_kernel(op, &plan)) == 0) return i;
    FAIL("the op does not list the kernel of its own plan");
}
