/* Loops of system calls on many small files, which loops.h declares.
 *
 * Python hands its global lock over at every system call, and that costs more than a small read does. Each loop here
 * makes many calls without the lock. None of them judges the data: that is done once, in Python.
 */
#include "common.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "loops.h"

static int64_t least(int64_t one, int64_t other) { return one < other ? one : other; }

int64_t read_in_calls(int fd, int64_t offset, int64_t length, char *buffer, int64_t room, const int64_t *calls,
                      int64_t call_count) {
    int64_t got = 0;
    for (int64_t call = 0; got < length; call++) {
        int64_t asked = least(calls[least(call, call_count - 1)], room - got);
        ssize_t count = TEMP_FAILURE_RETRY(pread(fd, buffer + got, asked, offset + got));
        if (count <= 0) return count ? -errno : got;
        got += count;
    }
    return got;
}

/* A file that is larger than the buffer goes round it, so that the file's end lies at `size % room`. */
static int read_open_file(int fd, const char *marks, char *buffer, int64_t room, const int64_t *calls,
                          int64_t call_count, int64_t *size) {
    struct stat status;
    if (fstat(fd, &status)) return errno;
    if (!(*size = status.st_size)) return ENDED_EARLY;
    for (int64_t at = 0; at < *size; at += room) {
        /* Ask for no more than the file holds, or NFS would send requests for all of the buffer. */
        int64_t length = least(room, *size - at), pages = (length + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
        int64_t first = at ? call_count - 1 : 0;
        int64_t count = read_in_calls(fd, at, length, buffer, least(room, pages), calls + first, call_count - first);
        if (count < length) return count < 0 ? -count : ENDED_EARLY;
        if (!at && marks && (count < 2 || memcmp(buffer, marks, 2))) marks = NULL;
    }
    int64_t end = (*size - 1) % room + 1;
    return !marks || (end >= 2 && !memcmp(buffer + end - 2, marks + 2, 2)) ? 0 : ENDED_UNUSUALLY;
}

static int open_in(const char *folder, const char *name, int flags) {
    char path[PATH_MAX];
    if (strlen(folder) + strlen(name) >= sizeof path) return errno = ENAMETOOLONG, -1;
    strcpy(stpcpy(path, folder), name);
    return TEMP_FAILURE_RETRY(open(path, flags | O_CLOEXEC));
}

int read_files(const char *folders, const char *names, const int64_t *starts, int flags, int evict, const char *marks,
               char *buffer, int64_t room, const int64_t *calls, int64_t call_count, int64_t *sizes, double *seconds,
               int64_t count, double most_s, int64_t *done) {
    double began_s = now_s(), until_s = began_s + most_s;
    for (*done = 0; *done < count && (!*done || began_s < until_s); ++*done) {
        int fd = open_in(folders + starts[2 * *done], names + starts[2 * *done + 1], flags);
        if (fd < 0) return errno;
        int problem = evict ? posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) : 0;
        if (!problem) problem = read_open_file(fd, marks, buffer, room, calls, call_count, &sizes[*done]);
        close(fd);
        double ended_s = now_s();
        seconds[*done] = ended_s - began_s;
        began_s = ended_s;
        if (problem) return problem;
    }
    return 0;
}

static int visit_names(int (*visit)(int, const char *), int folder, const char *names, int64_t count, double most_s,
                       int64_t *done) {
    double until_s = now_s() + most_s;
    for (*done = 0; *done < count && (!*done || now_s() < until_s); ++*done, names += strlen(names) + 1)
        if (TEMP_FAILURE_RETRY(visit(folder, names))) return errno;
    return 0;
}

/* It makes a network file system ask its server, as `uncached_stat` in cache.py does. */
static int stat_one(int folder, const char *name) {
    struct statx status;
    return statx(folder, name, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status);
}

static int open_one(int folder, const char *name) {
    int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return -1;
    close(fd);
    return 0;
}

int stat_names(int folder, const char *names, int64_t count, double most_s, int64_t *done) {
    return visit_names(stat_one, folder, names, count, most_s, done);
}

int open_names(int folder, const char *names, int64_t count, double most_s, int64_t *done) {
    return visit_names(open_one, folder, names, count, most_s, done);
}
