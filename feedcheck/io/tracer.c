/* The library that `watch --record` preloads into a job. It logs the job's calls on the files of one folder.
 *
 * Each call is passed on unchanged, and then logged in a ring in memory that all of the job's processes share with
 * feedcheck. So nothing is lost when a process is killed, and the log never grows. The library has no thread, lock,
 * signal handler or lasting descriptor, and needs only the C library. Its wrappers call neither malloc nor the dynamic
 * loader. If the ring is missing or switched off, they only pass the calls on.
 * experiments/watch/recording/trace.py makes the ring and reads it.
 */
#undef _FORTIFY_SOURCE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* The oldest versions of the symbols, so that the library also loads in a container with an older C library. */
#if defined(__x86_64__)
__asm__(".symver dlsym,dlsym@GLIBC_2.2.5");
__asm__(".symver dlerror,dlerror@GLIBC_2.2.5");
#elif defined(__aarch64__)
__asm__(".symver dlsym,dlsym@GLIBC_2.17");
__asm__(".symver dlerror,dlerror@GLIBC_2.17");
#endif
_Static_assert(sizeof(long) == 8, "The calls that end in 64 are taken to be the same as the others.");

enum { EVENTS = 1 << 21, NAMES = 1024, DESCRIPTORS = 1024, MAPPINGS = 4096, SUFFIX = 4, PARTS = 4 };
/* Calls that come within this time of each other are a burst, of which only one in so many gets the costly checks. */
enum { CLOSE_NS = 100000, ONE_IN = 8 };
enum operation { OPEN = 1, READ, DIRECT_READ, LOOKUP, MAP, UNMAP, MESSAGE };
enum place { UNSEEN, IN_DATA, ELSEWHERE, NO_DATA, PIPE };

struct file {
    uint64_t bytes;
    /* A hash of its device and inode. */
    uint32_t id;
    char suffix[SUFFIX];
    /* Hashes of its first, second and last folder under the data, and of its name without digits. */
    uint8_t parts[PARTS];
} __attribute__((packed));

struct event {
    /* When the call ended. It is written last, and so is 0 in an event that was left unfinished. */
    uint64_t time_ns;
    /* For an UNMAP, `offset` is the bytes that had been touched, and `got` the separate places.
     * For a LOOKUP, `got` is 1 if its path shows that the file lies in the data. */
    uint64_t offset;
    /* The thread's CPU time so far, without that in logged calls. */
    uint64_t compute_ns;
    uint32_t asked, got, took_us, pid, thread;
    struct file file;
    uint8_t operation, padding[3];
    /* For a read at the descriptor's own position, as a buffered file makes: the file's st_blksize. Else 0. */
    uint32_t block_bytes;
};

struct ring {
    uint64_t size, on, count, has_mappings, device;
    /* What read calls have returned: from the data, from other files, and from pipes, code and the like. */
    uint64_t data_bytes, elsewhere_bytes, no_data_bytes;
    /* The data's folder with its links followed, and as the user named it. Each ends in a slash. */
    char folders[2][PATH_MAX];
    /* The paths of some files that were opened lately. */
    char names[NAMES][1024];
    struct event events[EVENTS];
};

static struct ring *ring;
static long page_bytes;
/* Threads may race for a slot of these tables. That can spoil an event, but nothing of the job's. */
static struct descriptor { struct file file; enum place place; int direct; uint32_t block_bytes; } descriptors[DESCRIPTORS];
static struct mapping { void *address; struct file file; } mappings[MAPPINGS];
static uint64_t next_census_ns;
/* The process's id, in a page that the kernel clears in a forked child. */
static uint32_t *own_pid;
static __thread __attribute__((tls_model("initial-exec"))) struct {
    uint32_t pid, id, last_file, unchecked;
    int last_fd;
    uint64_t in_calls_ns, compute_ns, last_call_ns, dice;
} thread;

/* The functions that the wrappers stand in front of. All are looked up at the start: later, dlsym could wait for ever
 * for the loader's lock, would erase the job's dlerror, and would be unsafe in a signal handler or an allocator.
 * One is NULL until then, as in another library's constructor, and for good if this C library lacks it. Its wrapper
 * then calls the kernel itself. */
#define WRAPPED(EACH)                                                                              \
    EACH(open) EACH(open64) EACH(openat) EACH(openat64) EACH(fopen) EACH(fopen64)                  \
    EACH(read) EACH(__read_chk) EACH(readv) EACH(fread) EACH(fread_unlocked) EACH(__fread_chk)     \
    EACH(pread) EACH(__pread_chk) EACH(preadv) EACH(preadv2)                                       \
    EACH(pread64) EACH(__pread64_chk) EACH(preadv64) EACH(preadv64v2)                              \
    EACH(stat) EACH(__xstat) EACH(lstat) EACH(__lxstat) EACH(fstatat) EACH(__fxstatat)             \
    EACH(stat64) EACH(__xstat64) EACH(lstat64) EACH(__lxstat64) EACH(fstatat64) EACH(__fxstatat64) \
    EACH(statx) EACH(access) EACH(mmap) EACH(munmap)
#define AS_FIELD(name) void *name;
static struct { WRAPPED(AS_FIELD) } originals;
/* For stdio, which the kernel lacks, they use glibc's second names for fopen and fread. */
extern FILE *_IO_fopen(const char *path, const char *mode);
extern size_t _IO_fread(void *into, size_t size, size_t count, FILE *stream);

#define ADD(counter, amount) __atomic_fetch_add(&ring->counter, amount, __ATOMIC_RELAXED)
#define NEXT(type, name, parameters) type(*next) parameters = __atomic_load_n(&originals.name, __ATOMIC_RELAXED)
/* The headers declare these names too, in several ways, so each wrapper gets its name only in the object file. */
#define WRAPPER(type, name, parameters)           \
    type traced_##name parameters __asm__(#name); \
    type traced_##name parameters

static int is_on(void) { return ring && __atomic_load_n(&ring->on, __ATOMIC_RELAXED); }

static uint64_t clock_ns(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static uint32_t clamped(uint64_t value) { return value > UINT32_MAX ? UINT32_MAX : value; }

static uint32_t id_of(uint64_t inode, uint64_t device) {
    return (inode + (device << 40)) * 0x9e3779b97f4a7c15ull >> 32;
}

/* The device's number, as stat gives it. */
static uint64_t device_of(const struct statx *status) {
    uint64_t major = status->stx_dev_major, minor = status->stx_dev_minor;
    return (minor & 0xff) | major << 8 | (minor & ~0xffull) << 12;
}

/* ---- Events ---- */

/* `weight` is the number of calls for which this one's CPU time stands. */
struct start { uint64_t time_ns, cpu_ns, weight; };

/* The CPU clock costs as much as a small read. So in a burst, only a random few calls are timed. */
static struct start begin(void) {
    if (!is_on()) return (struct start){0};
    struct start start = {clock_ns(CLOCK_MONOTONIC), 0, 1};
    if (start.time_ns - thread.last_call_ns < CLOSE_NS && own_pid && *own_pid == thread.pid) {
        thread.dice = thread.dice * 6364136223846793005ull + 1442695040888963407ull;
        start.weight = (thread.dice >> 33) % ONE_IN ? 0 : ONE_IN;
    }
    if (start.weight) start.cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    return start;
}

static void log_event(enum operation operation, struct start start, struct file file, uint64_t offset, uint64_t asked,
                      uint64_t got, uint32_t block_bytes) {
    if (!start.time_ns) return;
    uint32_t pid = own_pid && *own_pid ? *own_pid : syscall(SYS_getpid);
    if (own_pid) *own_pid = pid;
    if (thread.pid != pid) {
        thread.pid = pid;
        thread.id = syscall(SYS_gettid);
    }
    if (start.weight) thread.compute_ns = start.cpu_ns - thread.in_calls_ns;
    struct event *event = &ring->events[ADD(count, 1) % EVENTS];
    uint64_t now_ns = clock_ns(CLOCK_MONOTONIC);
    *event = (struct event){0, offset, thread.compute_ns, clamped(asked), clamped(got),
                            clamped((now_ns - start.time_ns) / 1000), pid, thread.id, file, operation, {0}, block_bytes};
    __atomic_store_n(&event->time_ns, now_ns, __ATOMIC_RELEASE);
    thread.last_call_ns = start.time_ns;
    if (start.weight) thread.in_calls_ns += start.weight * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - start.cpu_ns);
}

/* ---- Which file is it? ---- */

/* The rest of the path if it lies under the data, or else NULL. */
static const char *under_data(const char *path) {
    for (int each = 0; each < 2; each++) {
        size_t length = strlen(ring->folders[each]);
        if (strncmp(path, ring->folders[each], length - 1)) continue;
        if (path[length - 1] == '/') return path + length;
        if (!path[length - 1]) return strrchr(path, '/') + 1; /* The data is this one file. */
    }
    return NULL;
}

/* As above, for a path as the job gave it. This finds the files that are links out of the data. */
static const char *named_under_data(int folder, const char *path, char *room, size_t room_bytes) {
    if (path[0] == '/') return under_data(path);
    long length = folder == AT_FDCWD ? syscall(SYS_getcwd, room, room_bytes) : -1;
    while (path[0] == '.' && path[1] == '/') path += 2;
    if (length <= 0 || length + strlen(path) >= room_bytes) return NULL;
    room[length - 1] = '/';
    strcpy(room + length, path);
    return under_data(room);
}

static int is_digit(char letter) { return letter >= '0' && letter <= '9'; }

static void note_name(struct file *file, const char *path) {
    uint8_t whole = 0, letters = 0;
    int folders = 0, in_suffix = SUFFIX;
    for (; *path; path++) {
        if (*path == '/') {
            if (folders < 2) file->parts[folders++] = whole;
            file->parts[2] = whole;
            whole = letters = 0;
        }
        if (*path == '/' || *path == '.') {
            memset(file->suffix, 0, SUFFIX);
            in_suffix = *path == '.' ? 0 : SUFFIX;
            continue;
        }
        whole = whole * 31 + *path;
        if (is_digit(*path)) continue;
        letters = letters * 31 + *path;
        if (in_suffix < SUFFIX) file->suffix[in_suffix++] = *path;
    }
    file->parts[3] = letters;
}

static int is_code(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && (!strcmp(dot, ".py") || !strcmp(dot, ".pyc") || !strcmp(dot, ".so"));
}

/* Gives the length of the path, or a negative number. */
static long path_of(int fd, char *room, size_t room_bytes) {
    char link[32] = "/proc/self/fd/", *end = link + strlen(link);
    for (int rest = fd; rest >= 10; rest /= 10) end++;
    do *end-- = '0' + fd % 10;
    while (fd /= 10);
    long length = syscall(SYS_readlinkat, AT_FDCWD, link, room, room_bytes - 1);
    room[length < 0 ? 0 : length] = 0;
    return length;
}

static void keep_name(struct file file, const char *path) {
    if (strlen(path) < sizeof ring->names[0]) strcpy(ring->names[file.id % NAMES], path);
}

/* Descriptors are closed and copied in too many ways to follow, so each call checks the inode. It asks only for what
 * the kernel has cached, so no request goes to a file server if the file system honours AT_STATX_DONT_SYNC.
 * `given` is the path by which it has just been opened, or else NULL; `flags` are its flags, or else negative. */
static struct descriptor identify(int fd, int folder, const char *given, long flags) {
    struct descriptor found = {.place = NO_DATA};
    struct statx status;
    long how = AT_EMPTY_PATH | AT_STATX_DONT_SYNC, fields = STATX_TYPE | STATX_INO;
    if (fd < 0 || syscall(SYS_statx, fd, "", how, given ? fields | STATX_SIZE : fields, &status)) return found;
    if (S_ISFIFO(status.stx_mode)) found.place = PIPE;
    if (!S_ISREG(status.stx_mode)) return found;
    uint64_t device = device_of(&status);
    struct descriptor *known = &descriptors[fd % DESCRIPTORS];
    found.file.id = id_of(status.stx_ino, device);
    if (!given && known->place && known->file.id == found.file.id) return *known;
    if (!given) syscall(SYS_statx, fd, "", how, fields | STATX_SIZE, &status);
    if (flags < 0) flags = syscall(SYS_fcntl, fd, F_GETFL);
    if (!status.stx_size || (flags & O_ACCMODE) == O_WRONLY) return *known = found;

    /* Asking the kernel for the path is the costliest step, and is seldom needed. */
    char room[sizeof ring->names[0]];
    const char *path = given && given[0] == '/' ? given : room;
    const char *rest = given && !strstr(given, "../") ? named_under_data(folder, given, room, sizeof room) : NULL;
    if (!rest) {
        if (path_of(fd, room, sizeof room) <= 0) return *known = found;
        rest = under_data(path = room);
    }
    if (is_code(path) || !strncmp(path, "/sys/", 5)) return *known = found;
    found.place = rest ? IN_DATA : ELSEWHERE;
    found.direct = flags & O_DIRECT;
    found.file.bytes = status.stx_size;
    found.block_bytes = status.stx_blksize;
    if (rest) {
        note_name(&found.file, rest);
        keep_name(found.file, path);
        ring->device = device;
    }
    return *known = found;
}

/* ---- Opening ---- */

static void opened(struct start start, int fd, int folder, const char *path, int flags) {
    if (!start.time_ns || fd < 0) return;
    int error = errno;
    struct descriptor what = identify(fd, folder, path, flags);
    if (what.place == IN_DATA) log_event(OPEN, start, what.file, 0, 0, 0, 0);
    errno = error;
}

static int mode_in(int flags, va_list rest) {
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, int) : 0;
}

#define OPENER(name, parameters, folder, ...)                             \
    WRAPPER(int, name, parameters) {                                      \
        va_list rest;                                                     \
        va_start(rest, flags);                                            \
        int mode = mode_in(flags, rest);                                  \
        va_end(rest);                                                     \
        NEXT(int, name, parameters);                                      \
        if (!next) return syscall(SYS_openat, folder, path, flags, mode); \
        struct start start = begin();                                     \
        int fd = next(__VA_ARGS__, mode);                                 \
        opened(start, fd, folder, path, flags);                           \
        return fd;                                                        \
    }
OPENER(open, (const char *path, int flags, ...), AT_FDCWD, path, flags)
OPENER(open64, (const char *path, int flags, ...), AT_FDCWD, path, flags)
OPENER(openat, (int folder, const char *path, int flags, ...), folder, folder, path, flags)
OPENER(openat64, (int folder, const char *path, int flags, ...), folder, folder, path, flags)

#define CHECKED_OPENER(name) \
    WRAPPER(int, name, (const char *path, int flags)) { return traced_open(path, flags, 0); }
CHECKED_OPENER(__open_2)
CHECKED_OPENER(__open64_2)

#define STREAM_OPENER(name)                                             \
    WRAPPER(FILE *, name, (const char *path, const char *mode)) {       \
        NEXT(FILE *, name, (const char *, const char *));               \
        if (!next) return _IO_fopen(path, mode);                        \
        struct start start = begin();                                   \
        FILE *stream = next(path, mode);                                \
        if (stream) opened(start, stream->_fileno, AT_FDCWD, path, -1); \
        return stream;                                                  \
    }
STREAM_OPENER(fopen)
STREAM_OPENER(fopen64)

/* ---- Reading ---- */

struct reading { struct descriptor what; struct start start; };

static struct reading before_read(int fd) {
    struct reading reading = {0};
    if (!is_on()) return reading;
    int error = errno;
    /* In a burst of reads from one descriptor, only some check that it is still the same file. */
    int in_burst = fd >= 0 && fd == thread.last_fd && clock_ns(CLOCK_MONOTONIC) - thread.last_call_ns < CLOSE_NS;
    reading.what = descriptors[(unsigned)fd % DESCRIPTORS];
    in_burst &= reading.what.place == IN_DATA && reading.what.file.id == thread.last_file;
    if (!in_burst || ++thread.unchecked % ONE_IN == 0) reading.what = identify(fd, AT_FDCWD, NULL, -1);
    thread.last_fd = reading.what.place == IN_DATA ? fd : -1;
    thread.last_file = reading.what.file.id;
    if (reading.what.place == IN_DATA) reading.start = begin();
    errno = error;
    return reading;
}

static int64_t position_of(int fd) {
    int error = errno;
    int64_t position = syscall(SYS_lseek, fd, 0L, SEEK_CUR);
    errno = error;
    return position;
}

/* A negative offset stands for the descriptor's own position, which the read has moved. */
static void after_read(struct reading reading, int fd, int64_t offset, uint64_t asked, int64_t got) {
    if (reading.what.place == UNSEEN || got <= 0) return;
    if (reading.start.time_ns) {
        ADD(data_bytes, got);
        uint32_t block_bytes = offset < 0 ? reading.what.block_bytes : 0;
        if (offset < 0) offset = position_of(fd) - got;
        enum operation operation = reading.what.direct ? DIRECT_READ : READ;
        log_event(operation, reading.start, reading.what.file, offset, asked, got, block_bytes);
    } else if (reading.what.place == ELSEWHERE) {
        ADD(elsewhere_bytes, got);
    } else {
        ADD(no_data_bytes, got);
        /* Python's multiprocessing begins each message with 4 bytes, and a DataLoader's worker gets one a batch. */
        if (reading.what.place == PIPE && asked == 4) log_event(MESSAGE, begin(), reading.what.file, 0, 0, 0, 0);
    }
}

static uint64_t bytes_of(const struct iovec *parts, int count) {
    uint64_t bytes = 0;
    while (count-- > 0) bytes += parts[count].iov_len;
    return bytes;
}

/* `directly` is the same read as a system call. */
#define READER(name, parameters, directly, offset, asked, ...)    \
    WRAPPER(ssize_t, name, parameters) {                          \
        NEXT(ssize_t, name, parameters);                          \
        if (!next) return directly;                               \
        struct reading reading = before_read(fd);                 \
        ssize_t got = next(fd, __VA_ARGS__);                      \
        if (got > 0) after_read(reading, fd, offset, asked, got); \
        return got;                                               \
    }
READER(read, (int fd, void *into, size_t count), syscall(SYS_read, fd, into, count), -1, count, into, count)
READER(__read_chk, (int fd, void *into, size_t count, size_t room), syscall(SYS_read, fd, into, count), -1, count, into,
       count, room)
READER(readv, (int fd, const struct iovec *parts, int count), syscall(SYS_readv, (long)fd, parts, (long)count), -1,
       bytes_of(parts, count), parts, count)
#define POSITIONED_READERS(pread, checked, preadv, preadv2)                                                         \
    READER(pread, (int fd, void *into, size_t count, off_t at),                                                     \
           syscall(SYS_pread64, fd, into, count, at), at, count, into, count, at)                                   \
    READER(checked, (int fd, void *into, size_t count, off_t at, size_t room),                                      \
           syscall(SYS_pread64, fd, into, count, at), at, count, into, count, at, room)                             \
    READER(preadv, (int fd, const struct iovec *parts, int count, off_t at),                                        \
           syscall(SYS_preadv, (long)fd, parts, (long)count, at, 0L), at, bytes_of(parts, count), parts, count, at) \
    READER(preadv2, (int fd, const struct iovec *parts, int count, off_t at, int flags),                            \
           syscall(SYS_preadv2, (long)fd, parts, (long)count, at, 0L, flags), at, bytes_of(parts, count), parts,    \
           count, at, flags)
POSITIONED_READERS(pread, __pread_chk, preadv, preadv2)
POSITIONED_READERS(pread64, __pread64_chk, preadv64, preadv64v2)

/* stdio calls the kernel past any wrapper, so its reads are told from how far the descriptor has moved. */
#define STREAM_READER(type, name, parameters, is_buffered, ...)  \
    WRAPPER(type, name, parameters) {                            \
        NEXT(type, name, parameters);                            \
        if (!next) return _IO_fread(into, size, count, stream);  \
        if (!is_on() || (is_buffered)) return next(__VA_ARGS__); \
        int fd = stream->_fileno;                                \
        struct reading reading = before_read(fd);                \
        int64_t from = position_of(fd);                          \
        type result = next(__VA_ARGS__);                         \
        int64_t got = position_of(fd) - from;                    \
        after_read(reading, fd, -1, got, got);                   \
        return result;                                           \
    }
#define HOLDS(bytes) ((size_t)(stream->_IO_read_end - stream->_IO_read_ptr) >= (bytes))
STREAM_READER(size_t, fread, (void *into, size_t size, size_t count, FILE *stream), HOLDS(size * count), into, size,
              count, stream)
STREAM_READER(size_t, fread_unlocked, (void *into, size_t size, size_t count, FILE *stream), HOLDS(size * count), into,
              size, count, stream)
STREAM_READER(size_t, __fread_chk, (void *into, size_t room, size_t size, size_t count, FILE *stream),
              HOLDS(size * count), into, room, size, count, stream)

/* ---- Looking up ---- */

/* What a lookup found. All is 0 if it failed, or if the call does not say. */
struct inode { uint64_t mode, number, device; };

static void looked_up(struct start start, int result, int folder, const char *path, struct inode found) {
    if (!start.time_ns || (result && errno != ENOENT) || !path || !path[0]) return;
    int error = errno;
    char room[sizeof ring->names[0]];
    const char *rest = named_under_data(folder, path, room, sizeof room);
    /* Folders stay in the kernel's cache. A file on the data's device may have been named through another link. */
    int counts = found.mode ? S_ISREG(found.mode) && (rest || found.device == ring->device) : rest != NULL;
    if (counts && !is_code(path)) {
        struct file file = {.id = found.mode ? id_of(found.number, found.device) : 0};
        note_name(&file, rest ? rest : path);
        log_event(LOOKUP, start, file, 0, 0, rest != NULL, 0);
    }
    errno = error;
}

/* Which of these a C library has depends on its age, and a program may ask for one that it lacks. */
#define LOOKER(name, parameters, folder, flags, ...)                                                  \
    WRAPPER(int, name, parameters) {                                                                  \
        NEXT(int, name, parameters);                                                                  \
        struct start start = begin();                                                                 \
        int result = next ? next(__VA_ARGS__) : syscall(SYS_newfstatat, folder, path, status, flags); \
        struct inode found = {0};                                                                     \
        if (!result) found = (struct inode){status->st_mode, status->st_ino, status->st_dev};         \
        looked_up(start, result, folder, path, found);                                                \
        return result;                                                                                \
    }
#define LOOKERS(name, older, flags)                                                      \
    LOOKER(name, (const char *path, struct stat *status), AT_FDCWD, flags, path, status) \
    LOOKER(older, (int version, const char *path, struct stat *status), AT_FDCWD, flags, version, path, status)
LOOKERS(stat, __xstat, 0)
LOOKERS(stat64, __xstat64, 0)
LOOKERS(lstat, __lxstat, AT_SYMLINK_NOFOLLOW)
LOOKERS(lstat64, __lxstat64, AT_SYMLINK_NOFOLLOW)
#define RELATIVE_LOOKERS(name, older)                                                                              \
    LOOKER(name, (int at, const char *path, struct stat *status, int flags), at, flags, at, path, status, flags)   \
    LOOKER(older, (int version, int at, const char *path, struct stat *status, int flags), at, flags, version, at, \
           path, status, flags)
RELATIVE_LOOKERS(fstatat, __fxstatat)
RELATIVE_LOOKERS(fstatat64, __fxstatat64)

WRAPPER(int, statx, (int at, const char *path, int flags, unsigned fields, struct statx *status)) {
    NEXT(int, statx, (int, const char *, int, unsigned, struct statx *));
    struct start start = begin();
    int result = next ? next(at, path, flags, fields, status) : syscall(SYS_statx, at, path, flags, fields, status);
    struct inode found = {0};
    if (!result) found = (struct inode){status->stx_mode, status->stx_ino, device_of(status)};
    looked_up(start, result, at, path, found);
    return result;
}

WRAPPER(int, access, (const char *path, int mode)) {
    NEXT(int, access, (const char *, int));
    struct start start = begin();
    int result = next ? next(path, mode) : syscall(SYS_faccessat, AT_FDCWD, path, mode);
    looked_up(start, result, AT_FDCWD, path, (struct inode){0});
    return result;
}

/* ---- Mapping ---- */

static struct mapping *slot_of(void *address) { return &mappings[id_of((uintptr_t)address, 0) % MAPPINGS]; }

static void mapped(struct start start, void *address, int fd, off_t offset, size_t bytes) {
    int error = errno;
    struct descriptor what = identify(fd, AT_FDCWD, NULL, -1);
    if (what.place == IN_DATA) {
        /* A mapping that stays is found in /proc by its real path. */
        char path[sizeof ring->names[0]];
        if (bytes >= 1 << 20 && path_of(fd, path, sizeof path) > 0) keep_name(what.file, path);
        ring->has_mappings = 1;
        *slot_of(address) = (struct mapping){address, what.file};
        log_event(MAP, start, what.file, offset, bytes, 0, 0);
    }
    errno = error;
}

static void *map_directly(void *at, size_t bytes, long protection, long flags, long fd, off_t offset) {
    return (void *)syscall(SYS_mmap, at, bytes, protection, flags, fd, offset);
}

WRAPPER(void *, mmap, (void *at, size_t bytes, int protection, int flags, int fd, off_t offset)) {
    NEXT(void *, mmap, (void *, size_t, int, int, int, off_t));
    if (!next) return map_directly(at, bytes, protection, flags, fd, offset);
    struct start start = flags & MAP_ANONYMOUS ? (struct start){0} : begin();
    void *address = next(at, bytes, protection, flags, fd, offset);
    if (start.time_ns && address != MAP_FAILED) mapped(start, address, fd, offset, bytes);
    return address;
}

WRAPPER(void *, mmap64, (void *at, size_t bytes, int protection, int flags, int fd, off_t offset)) {
    return traced_mmap(at, bytes, protection, flags, fd, offset);
}

/* Logs how much of a mapping was touched. It passes over so many that this takes under 0.5 % of a thread's time. */
static void take_census(struct file file, uintptr_t address, size_t bytes) {
    if (clock_ns(CLOCK_MONOTONIC) < next_census_ns || bytes > 1ull << 36) return;
    struct start start = begin();
    uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    int error = errno, fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    uint64_t entries[512], page = address / page_bytes, end = (address + bytes + page_bytes - 1) / page_bytes;
    uint64_t touched = 0, places = 0, before = 0;
    for (long got; fd >= 0 && page < end; page += got / 8) {
        got = syscall(SYS_pread64, fd, entries, 8 * (end - page < 512 ? end - page : 512), 8 * page);
        if (got < 8) break;
        ADD(no_data_bytes, got); /* The kernel counts these as the job's reads. */
        for (long each = 0; each < got / 8; each++) {
            uint64_t present = entries[each] >> 63;
            touched += present;
            places += present && !before;
            before = present;
        }
    }
    if (fd >= 0) syscall(SYS_close, fd);
    next_census_ns = start.time_ns + 200 * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
    if (page == end) log_event(UNMAP, start, file, touched * page_bytes, bytes, places, 0);
    errno = error;
}

WRAPPER(int, munmap, (void *address, size_t bytes)) {
    NEXT(int, munmap, (void *, size_t));
    struct mapping *slot = slot_of(address);
    if (address && slot->address == address) {
        slot->address = NULL;
        if (is_on()) take_census(slot->file, (uintptr_t)address, bytes);
    }
    return next ? next(address, bytes) : syscall(SYS_munmap, address, bytes);
}

/* ---- Starting ---- */

static void find_originals(void) {
#define LOOK_UP(name) __atomic_store_n(&originals.name, dlsym(RTLD_NEXT, #name), __ATOMIC_RELAXED);
    WRAPPED(LOOK_UP)
    dlerror(); /* The job must not find the error of a function that is missing. */
}

/* The variable names a descriptor of feedcheck's. On another host, or once feedcheck has gone, it is another thing. */
__attribute__((constructor)) static void attach(void) {
    static const char expected[] = "/memfd:feedcheck";
    const char *path = getenv("FEEDCHECK_TRACE");
    char target[sizeof expected - 1];
    int error = errno, fd = -1;
    find_originals();
    page_bytes = sysconf(_SC_PAGESIZE);
    if (path && syscall(SYS_readlinkat, AT_FDCWD, path, target, sizeof target) == sizeof target &&
        !memcmp(target, expected, sizeof target))
        fd = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC);
    if (fd >= 0 && syscall(SYS_lseek, fd, 0L, SEEK_END) == sizeof *ring) {
        struct ring *found = map_directly(NULL, sizeof *ring, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        void *page = map_directly(NULL, page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (page != MAP_FAILED && !syscall(SYS_madvise, page, page_bytes, MADV_WIPEONFORK)) own_pid = page;
        if (found != MAP_FAILED && found->size == sizeof *ring) ring = found;
    }
    if (fd >= 0) syscall(SYS_close, fd);
    errno = error;
}
