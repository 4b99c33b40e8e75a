/* A preloaded library that shows a program another system's /proc.
 *   $OTHER_PROC  a folder whose files stand in for those of /proc
 *   $GVISOR      hides what gVisor lacks: smaps_rollup, vmstat, and the figures that divide VmRSS
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int open64(const char *path, int flags, int mode) {
    int (*next)(const char *, int, int) = dlsym(RTLD_NEXT, "open64");
    char other[4096];
    if (strncmp(path, "/proc/", 6)) return next(path, flags, mode);
    if (getenv("GVISOR") && (strstr(path, "smaps_rollup") || strstr(path, "vmstat"))) return errno = ENOENT, -1;
    snprintf(other, sizeof other, "%s/%s", getenv("OTHER_PROC"), path + 6);
    return next(access(other, F_OK) ? path : other, flags, mode);
}

static ssize_t censored(char *text, ssize_t length) {
    const char *keys[] = {"VmLck:", "VmHWM:", "RssAnon:", "RssFile:", "RssShmem:"};
    for (int i = 0; i < 5 && length > 0 && getenv("GVISOR"); i++) {
        char *key = memmem(text, length, keys[i], strlen(keys[i]));
        if (key) *key = 'X';
    }
    return length;
}

ssize_t read(int file, void *out, size_t size) {
    ssize_t (*next)(int, void *, size_t) = dlsym(RTLD_NEXT, "read");
    return censored(out, next(file, out, size));
}

ssize_t pread64(int file, void *out, size_t size, off64_t offset) {
    ssize_t (*next)(int, void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pread64");
    return censored(out, next(file, out, size, offset));
}
