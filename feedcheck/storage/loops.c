/* Loops of small system calls, which loops.py calls through ctypes.
 *
 * Python hands its global lock over at every system call, and that costs more than a small read does. Each loop here
 * makes many calls without the lock. It returns once `most_s` have passed, so that its caller can report progress.
 *
 * Every loop sets `*done` to the number of items that went well, and returns 0 or why the next one did not.
 */
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* hatch_build.py sets it, and loops.py compares it with this file's, so that a stale library is never called. */
const uint32_t source_crc = SOURCE_CRC;

enum { BLOCK_BYTES = 4096, JPEG_TAIL_BYTES = 4096 };
/* Problems other than the system's errors, which are positive. `FileProblem` in loops.py has the same numbers. */
enum { EMPTY = -1, SHRANK = -2, NO_JPEG_END = -3 };

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static int64_t least(int64_t one, int64_t other) { return one < other ? one : other; }

/* A file that is larger than the buffer goes round it, so that the file's end lies at `size % room`. */
static int read_open_file(int fd, int check_jpeg, char *buffer, int64_t room, int64_t *size) {
    struct stat status;
    if (fstat(fd, &status)) return errno;
    if (!(*size = status.st_size)) return EMPTY;
    for (int64_t got = 0; got < *size;) {
        /* Ask for no more than the file holds, or NFS would send requests for all of the buffer. */
        int64_t at = got % room, left = (*size - got + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer + at, least(room - at, left)));
        if (count <= 0) return count ? errno : SHRANK;
        if (!got) check_jpeg = check_jpeg && count >= 2 && !memcmp(buffer, "\xff\xd8", 2);
        got += count;
    }
    if (!check_jpeg) return 0;
    int64_t end = (*size - 1) % room + 1, tail = least(end, JPEG_TAIL_BYTES);
    if (end >= 2 && !memcmp(buffer + end - 2, "\xff\xd9", 2)) return 0;
    return memmem(buffer + end - tail, tail, "\xff\xd9", 2) ? 0 : NO_JPEG_END;
}

static int open_in(const char *folder, const char *name, int flags) {
    char path[PATH_MAX];
    if (strlen(folder) + strlen(name) >= sizeof path) return errno = ENAMETOOLONG, -1;
    strcpy(stpcpy(path, folder), name);
    return TEMP_FAILURE_RETRY(open(path, flags | O_CLOEXEC));
}

/* The first three arguments are a `PackedPaths`. `ends_s` gets the time of the start, then that of each file's end. */
int read_files(const char *folders, const char *names, const int64_t (*starts)[2], int flags, int evict,
               int check_jpegs, char *buffer, int64_t room, int64_t *sizes, double *ends_s, int64_t count,
               double most_s, int64_t *done) {
    ends_s[0] = now_s();
    for (*done = 0; *done < count && ends_s[*done] - ends_s[0] < most_s;) {
        int fd = open_in(folders + starts[*done][0], names + starts[*done][1], flags);
        if (fd < 0) return errno;
        int problem = evict ? posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) : 0;
        if (!problem) problem = read_open_file(fd, check_jpegs, buffer, room, &sizes[*done]);
        close(fd);
        ends_s[*done + 1] = now_s();
        if (problem) return problem;
        ++*done;
    }
    return 0;
}

/* The blocks go side by side into the buffer. `ends_s` is as above. */
int read_blocks(const int64_t *fds, const int64_t *offsets, char *buffer, int64_t block_bytes, int64_t *read_bytes,
                double *ends_s, int64_t count, double most_s, int64_t *done) {
    ends_s[0] = now_s();
    for (*done = *read_bytes = 0; *done < count && ends_s[*done] - ends_s[0] < most_s; buffer += block_bytes) {
        ssize_t size = TEMP_FAILURE_RETRY(pread(fds[*done], buffer, block_bytes, offsets[*done]));
        if (size < 0) return errno;
        *read_bytes += size;
        ends_s[++*done] = now_s();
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
