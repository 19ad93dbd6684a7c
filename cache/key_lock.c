#include "cache/key_lock.h"

#include "base/clock.h"
#include "base/fork.h"
#include "cache/files.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* The kernel gives record locks to the process, and drops them all when any descriptor of the file is closed. So the
 * process lists its own: that keeps its threads apart, and lets all locks on one file share one descriptor. */
typedef struct held_lock {
    struct held_lock *next;
    const void *owner;
    dev_t device;
    ino_t inode;
    off_t offset;
    int descriptor;
} held_lock;

static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static held_lock *held_locks;
static unsigned list_generation;

static void enter_list(void) {
    qk_fork_hold();
    pthread_mutex_lock(&list_mutex);
    if (list_generation == qk_fork_generation()) return;
    list_generation = qk_fork_generation();
    /* A child inherits no lock. It closes no descriptor, as it may have reused their numbers by now. */
    while (held_locks) {
        held_lock *inherited = held_locks;
        held_locks = inherited->next;
        free(inherited);
    }
}

static void leave_list(void) {
    pthread_mutex_unlock(&list_mutex);
    qk_fork_release();
}

/* 56 bits of the key. Two keys that share them only take turns. */
static off_t offset_of(const qk_cache_key *key) {
    uint64_t offset = 0;
    for (int i = 0; i < 7; i++) offset = offset << 8 | key->bytes[i];
    return (off_t)offset;
}

static bool set_lock(const held_lock *lock, short type) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = lock->offset, .l_len = 1};
    return fcntl(lock->descriptor, F_SETLK, &range) == 0;
}

static void close_unless_shared(int descriptor) {
    for (const held_lock *held = held_locks; held; held = held->next)
        if (held->descriptor == descriptor) return;
    close(descriptor);
}

static int open_lock_file(const char *path) {
    const int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    int descriptor = open(path, flags);
    if (descriptor >= 0 || errno != ENOENT || qk_make_folders_above(path) != QK_OK) return descriptor;
    descriptor = open(path, flags | O_CREAT | O_EXCL, QK_CACHE_FILE_MODE);
    if (descriptor < 0) return open(path, flags);
    (void)fchmod(descriptor, QK_CACHE_FILE_MODE);
    return descriptor;
}

/* By inode, since two paths can name one file. */
static qk_lock_result try_lock(const char *path, held_lock *lock) {
    struct stat info;
    lock->descriptor = -1;
    const bool exists = lstat(path, &info) == 0;
    for (const held_lock *held = held_locks; exists && held; held = held->next) {
        if (held->device != info.st_dev || held->inode != info.st_ino) continue;
        if (held->offset == lock->offset) return QK_LOCK_BUSY;
        lock->descriptor = held->descriptor;
    }
    if (lock->descriptor < 0) lock->descriptor = open_lock_file(path);
    if (lock->descriptor < 0) return QK_LOCK_UNAVAILABLE;
    if (fstat(lock->descriptor, &info) != 0 || !set_lock(lock, F_WRLCK)) {
        const bool busy = errno == EAGAIN || errno == EACCES || errno == EINTR;
        close_unless_shared(lock->descriptor);
        return busy ? QK_LOCK_BUSY : QK_LOCK_UNAVAILABLE;
    }
    lock->device = info.st_dev;
    lock->inode = info.st_ino;
    lock->next = held_locks;
    held_locks = lock;
    return QK_LOCK_TAKEN;
}

qk_lock_result qk_key_lock(const char *path, const qk_cache_key *key, const void *owner, double patience) {
    held_lock *lock = malloc(sizeof *lock);
    if (!lock) return QK_LOCK_UNAVAILABLE;
    *lock = (held_lock){.owner = owner, .offset = offset_of(key)};
    const double deadline = qk_seconds() + patience;
    /* Polls, because F_SETLKW has no time limit and sees deadlocks between threads where there are none. */
    for (;;) {
        enter_list();
        const qk_lock_result result = try_lock(path, lock);
        leave_list();
        if (result == QK_LOCK_TAKEN) return result;
        if (result == QK_LOCK_UNAVAILABLE || qk_seconds() >= deadline) {
            free(lock);
            return result;
        }
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    }
}

void qk_key_unlock(const qk_cache_key *key, const void *owner) {
    const off_t offset = offset_of(key);
    enter_list();
    held_lock **link = &held_locks;
    while (*link && ((*link)->owner != owner || (*link)->offset != offset)) link = &(*link)->next;
    held_lock *lock = *link;
    if (lock) {
        *link = lock->next;
        (void)set_lock(lock, F_UNLCK);
        close_unless_shared(lock->descriptor);
        free(lock);
    }
    leave_list();
}
