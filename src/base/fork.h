// Living through a fork, which leaves the child one thread and copies of all locks.
#ifndef AB_BASE_FORK_H
#define AB_BASE_FORK_H

#include <pthread.h>
#include <stdbool.h>

// A number that is another in a child than in its parent.
unsigned ab_forks(void);

// Whether the calling thread is the one that made this process by forking.
bool ab_has_forked(void);

// A fork waits for mutexes that are taken this way, so the child finds them free.
void ab_lock(pthread_mutex_t *mutex);
void ab_unlock(pthread_mutex_t *mutex);

#endif
