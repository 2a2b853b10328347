/* For LD_PRELOAD: kills the process at one step of its work on a table.
 *
 * A step is the moment just before or just after a call that syncs, links, renames or removes a file
 * whose path has "/table" in it. $CRASH_AT_STEP is the number of the step, from 0.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void step(const char *call, const char *path) {
    static atomic_int steps;
    if (strstr(path, "/table") && steps++ == atoi(getenv("CRASH_AT_STEP"))) {
        dprintf(2, "crashed %s %s\n", call, path);
        kill(getpid(), SIGKILL);
        pause();
    }
}

#define AROUND(function, path, ...)                                                     \
    step("before " #function, path);                                                    \
    const int result = ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))(__VA_ARGS__); \
    step("after " #function, path);                                                     \
    return result

int fsync(int descriptor) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) < 0) path[0] = 0;
    AROUND(fsync, path, descriptor);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    AROUND(linkat, to, from_folder, from, to_folder, to, flags);
}

int rename(const char *from, const char *to) { AROUND(rename, to, from, to); }

int unlink(const char *path) { AROUND(unlink, path, path); }
