/* Preloaded into one thread of Python: counts how often it lets go of the GIL, and its CPU time without it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <time.h>

long releases;
double seconds_released;
static __thread double released_at; /* Each thread has a clock of its own. */

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

void *PyEval_SaveThread(void) {
    static void *(*real)(void);
    if (!real) real = dlsym(RTLD_NEXT, "PyEval_SaveThread");
    releases++;
    released_at = now();
    return real();
}

void PyEval_RestoreThread(void *state) {
    static void (*real)(void *);
    if (!real) real = dlsym(RTLD_NEXT, "PyEval_RestoreThread");
    real(state);
    seconds_released += now() - released_at;
}
