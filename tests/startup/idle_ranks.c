/* Preloaded into the tests' processes. MPICH over UCX spins while it waits for another rank, and has no
   setting against it. This makes it sleep, which leaves the core to that rank or to another test. */
#include <dlfcn.h>
#include <time.h>

enum { POLLS_A_NAP = 100, SHORT_NAPS = 30 };

unsigned ucp_worker_progress(void *worker) {
    static unsigned (*progress)(void *);
    static __thread unsigned idle_polls;
    if (!progress) progress = dlsym(dlopen("libucp.so.0", RTLD_LAZY), "ucp_worker_progress");
    unsigned events = progress(worker);
    if (events) {
        idle_polls = 0;
    } else if (++idle_polls % POLLS_A_NAP == 0) {
        struct timespec nap = {.tv_nsec = idle_polls < SHORT_NAPS * POLLS_A_NAP ? 20000 : 1000000};
        nanosleep(&nap, 0);
    }
    return events;
}
