/* A fork copies locks but not the threads that hold them, ours, SQLite's and NVRTC's alike. So a fork waits until no
 * thread is between qk_fork_hold and qk_fork_release, and all work with locks is done between the two. They nest. */
#ifndef QK_BASE_FORK_H
#define QK_BASE_FORK_H

void qk_fork_hold(void);
void qk_fork_release(void);
/* Changes in a child. Cheaper than getpid, and valid after the first qk_fork_hold. */
unsigned qk_fork_generation(void);

#endif
