#include "base/fork.h"

#include <pthread.h>
#include <stdatomic.h>

static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int holders, waiting_forks;
static atomic_uint generation;
static _Thread_local int depth;

static void before_fork(void) {
    pthread_mutex_lock(&mutex);
    waiting_forks++;
    /* A log callback that forks is itself a holder. */
    while (holders > (depth > 0)) pthread_cond_wait(&changed, &mutex);
    waiting_forks--;
}

static void in_parent(void) {
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
}

static void in_child(void) {
    generation++;
    waiting_forks = 0;
    pthread_cond_init(&changed, NULL); /* its waiters were not copied */
    pthread_mutex_unlock(&mutex);
}

static void install_handlers(void) { pthread_atfork(before_fork, in_parent, in_child); }

void qk_fork_hold(void) {
    if (depth++ > 0) return;
    pthread_once(&handlers_once, install_handlers);
    pthread_mutex_lock(&mutex);
    while (waiting_forks > 0) pthread_cond_wait(&changed, &mutex);
    holders++;
    pthread_mutex_unlock(&mutex);
}

void qk_fork_release(void) {
    if (--depth > 0) return;
    pthread_mutex_lock(&mutex);
    holders--;
    if (waiting_forks > 0) pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
}

unsigned qk_fork_generation(void) { return atomic_load_explicit(&generation, memory_order_relaxed); }
