/* Carries out batches of reads and writes: one after another, or from a queue of Linux AIO or io_uring.
 *
 * Each request in flight has a slot of the caller's memory.
 * The system calls are made directly, so that neither libaio nor liburing is needed to install feedcheck.
 */
#include "common.h"
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* Headers from before Linux 5.4 cost only io_uring. */
#if __has_include(<linux/io_uring.h>)
#include <linux/io_uring.h>
#endif
#if defined IORING_FEAT_SINGLE_MMAP && defined __NR_io_uring_setup
#define HAS_URING
#endif

#include "loops.h"

/* A request with a negative offset goes by the file's own position. */
static ssize_t transfer_once(const struct request *request, char *data, int64_t length, int64_t offset) {
    if (request->offset < 0) return request->writes ? write(request->file, data, length) : read(request->file, data, length);
    return request->writes ? pwrite(request->file, data, length, offset) : pread(request->file, data, length, offset);
}

/* Goes on from `moved` bytes, and gives the total or minus the errno. O_DIRECT cannot go on from within a page. */
static int64_t transfer_rest(const struct request *request, char *data, int64_t moved) {
    while (moved < request->length && (request->writes || moved % PAGE_BYTES == 0)) {
        int64_t left = request->length - moved, offset = request->offset + moved;
        ssize_t count = TEMP_FAILURE_RETRY(transfer_once(request, data + moved, left, offset));
        if (count <= 0) return count ? -errno : moved;
        moved += count;
    }
    return moved;
}

/* The kernel evicts only whole pages, which on some processors are larger than a block. */
static void evict_block(const struct request *request) {
    int64_t page = sysconf(_SC_PAGESIZE);
    posix_fadvise(request->file, request->offset / page * page, request->length + 2 * page, POSIX_FADV_DONTNEED);
}

#if defined __x86_64__ && defined __GLIBC__ && __has_attribute(target_clones)
#define VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORIZED
#endif

/* It does what `fill` in pattern.py does. */
VECTORIZED static void fill(uint64_t *restrict words, const struct request *request, const uint64_t *restrict noise) {
    for (int64_t page = 0; page * PAGE_BYTES < request->length; page++, words += PAGE_BYTES / sizeof *words) {
        uint64_t key = (request->page + page) * UINT64_C(0x9E3779B97F4A7C15);
        for (size_t at = 0; at < PAGE_BYTES / sizeof *words; at++) words[at] = noise[at] + key;
    }
}

/* It does what `checksums_of` in pattern.py does. */
VECTORIZED static void take_checksums(const uint64_t *words, int64_t pages, uint64_t *checksums) {
    for (int64_t page = 0; page < pages; page++, words += PAGE_BYTES / sizeof *words) {
        uint64_t sum = 2 * words[0];
        for (size_t at = 0; at < PAGE_BYTES / sizeof *words; at++) sum += words[at];
        checksums[page] = sum;
    }
}

static void finish(struct request *request, const void *data, int64_t result, double began_s, double ended_s,
                   uint64_t *checksums) {
    request->result = result;
    request->seconds = ended_s - (request->due_s ? request->due_s : began_s);
    memcpy(&request->first_word, data, sizeof request->first_word);
    request->has_checksums = !request->writes && request->seconds >= request->check_after_s;
    if (request->has_checksums) take_checksums(data, request->length / PAGE_BYTES, checksums);
}

static void sleep_until(double due_s) {
    prctl(PR_SET_TIMERSLACK, 1); /* Or the kernel may wake this thread 50 microseconds late, to save power. */
    struct timespec due = {due_s, (due_s - (time_t)due_s) * 1e9};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL) == EINTR) continue;
}

int64_t transfer_in_turn(struct request *requests, int64_t count, char *memory, int64_t slot_bytes, uint64_t *checksums,
                         const uint64_t *noise, int evict, double most_s) {
    double began_s = now_s(), until_s = began_s + most_s;
    int64_t done = 0;
    for (; done < count && (!done || began_s < until_s); done++) {
        if (requests[done].writes) fill((uint64_t *)memory, &requests[done], noise);
        if (requests[done].due_s > began_s) sleep_until(requests[done].due_s);
        int64_t result = transfer_rest(&requests[done], memory, 0);
        if (evict) evict_block(&requests[done]);
        double ended_s = now_s();
        finish(&requests[done], memory, result, began_s, ended_s, checksums + done * slot_bytes / PAGE_BYTES);
        began_s = ended_s;
    }
    return done;
}

struct slot {
    struct request request;
    double began_s;
    struct iocb block;
    struct iovec vector;
};

struct queue {
    int64_t depth, slot_bytes, in_flight, unsent, free_count;
    char *memory;
    const uint64_t *noise;
    struct slot *slots;
    /* A stack of the free slots' numbers. */
    int64_t *free;
    /* What has ended, in AIO's form for both kinds of queue: `data` is the slot, and `res` the result. */
    struct io_event *events;
    /* Linux AIO. */
    aio_context_t context;
    struct iocb **blocks;
    /* io_uring, unless `ring` is -1. */
    int ring;
#ifdef HAS_URING
    struct io_uring_params layout;
    char *rings;
    size_t rings_bytes;
    struct io_uring_sqe *entries;
#endif
};

#ifdef HAS_URING
/* With these, completions are handled only when we ask for them. Kernels before 6.1 lack them, as do their headers. */
enum { SINGLE_ISSUER = 1 << 12, DEFER_TASKRUN = 1 << 13 };

static unsigned *ring_word(struct queue *queue, unsigned offset) { return (unsigned *)(queue->rings + offset); }

static void *ring_memory(struct queue *queue, size_t size, off_t which) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, queue->ring, which);
    return memory == MAP_FAILED ? NULL : memory;
}

static int open_ring(struct queue *queue) {
    struct io_uring_params *layout = &queue->layout;
    layout->flags = SINGLE_ISSUER | DEFER_TASKRUN;
    if ((queue->ring = syscall(__NR_io_uring_setup, queue->depth, layout)) < 0 && errno == EINVAL) {
        layout->flags = 0;
        queue->ring = syscall(__NR_io_uring_setup, queue->depth, layout);
    }
    if (queue->ring < 0) return 0;
    if (!(layout->features & IORING_FEAT_SINGLE_MMAP)) return errno = ENOSYS, 0;
    size_t sent_end = layout->sq_off.array + layout->sq_entries * sizeof(unsigned);
    size_t ended_end = layout->cq_off.cqes + layout->cq_entries * sizeof(struct io_uring_cqe);
    queue->rings_bytes = sent_end > ended_end ? sent_end : ended_end;
    queue->rings = ring_memory(queue, queue->rings_bytes, IORING_OFF_SQ_RING);
    queue->entries = ring_memory(queue, layout->sq_entries * sizeof *queue->entries, IORING_OFF_SQES);
    return queue->rings && queue->entries;
}

static void close_ring(struct queue *queue) {
    if (queue->rings) munmap(queue->rings, queue->rings_bytes);
    if (queue->entries) munmap(queue->entries, queue->layout.sq_entries * sizeof *queue->entries);
    close(queue->ring);
}

static void prepare_in_ring(struct queue *queue, struct slot *slot, char *data) {
    const struct request *request = &slot->request;
    unsigned *tail = ring_word(queue, queue->layout.sq_off.tail), at = *tail & (queue->layout.sq_entries - 1);
    slot->vector = (struct iovec){data, request->length};
    queue->entries[at] = (struct io_uring_sqe){
        .opcode = request->writes ? IORING_OP_WRITEV : IORING_OP_READV, .fd = request->file,
        .off = request->offset, .addr = (uintptr_t)&slot->vector, .len = 1, .user_data = slot - queue->slots};
    ring_word(queue, queue->layout.sq_off.array)[at] = at;
    __atomic_store_n(tail, *tail + 1, __ATOMIC_RELEASE);
}

/* It does for io_uring what `exchange_by_aio` does. */
static int64_t exchange_by_ring(struct queue *queue, int waiting) {
    if (!waiting && !queue->unsent) return 0;
    unsigned flags = waiting ? IORING_ENTER_GETEVENTS : 0;
    long sent = TEMP_FAILURE_RETRY(syscall(__NR_io_uring_enter, queue->ring, queue->unsent, waiting, flags, NULL, 0));
    if (sent < 0) return -1;
    queue->unsent -= sent;
    if (!waiting) return 0;
    unsigned *head = ring_word(queue, queue->layout.cq_off.head);
    unsigned tail = __atomic_load_n(ring_word(queue, queue->layout.cq_off.tail), __ATOMIC_ACQUIRE), count = tail - *head;
    struct io_uring_cqe *ended = (struct io_uring_cqe *)(queue->rings + queue->layout.cq_off.cqes);
    for (unsigned at = 0; at < count; at++) {
        struct io_uring_cqe *each = &ended[(*head + at) & (queue->layout.cq_entries - 1)];
        queue->events[at] = (struct io_event){.data = each->user_data, .res = each->res};
    }
    __atomic_store_n(head, tail, __ATOMIC_RELEASE);
    return count;
}
#else
static int open_ring(struct queue *queue) { return errno = ENOSYS, 0; }
static void close_ring(struct queue *queue) {}
static void prepare_in_ring(struct queue *queue, struct slot *slot, char *data) {}
static int64_t exchange_by_ring(struct queue *queue, int waiting) { return errno = ENOSYS, -1; }
#endif

struct queue *queue_open(int uring, int64_t depth, char *memory, int64_t slot_bytes, const uint64_t *noise) {
    struct queue *queue = calloc(1, sizeof *queue);
    if (!queue) return NULL;
    *queue = (struct queue){.depth = depth, .slot_bytes = slot_bytes, .memory = memory, .noise = noise, .ring = -1};
    if ((queue->slots = calloc(depth, sizeof *queue->slots)) && (queue->free = calloc(depth, sizeof *queue->free)) &&
        (queue->events = calloc(depth, sizeof *queue->events)) && (queue->blocks = calloc(depth, sizeof *queue->blocks)) &&
        (uring ? open_ring(queue) : !syscall(__NR_io_setup, depth, &queue->context))) {
        while (depth) queue->free[queue->free_count++] = --depth;
        return queue;
    }
    int error = errno;
    queue_close(queue);
    return errno = error, NULL;
}

void queue_close(struct queue *queue) {
    if (queue->context) syscall(__NR_io_destroy, queue->context);
    if (queue->ring >= 0) close_ring(queue);
    free(queue->slots), free(queue->free), free(queue->events), free(queue->blocks), free(queue);
}

/* Readies a request, which the next `exchange` sends. */
static void prepare(struct queue *queue, const struct request *request, double time_s) {
    int64_t number = queue->free[--queue->free_count];
    struct slot *slot = &queue->slots[number];
    char *data = queue->memory + number * queue->slot_bytes;
    slot->request = *request, slot->began_s = time_s;
    if (request->writes) fill((uint64_t *)data, request, queue->noise);
    if (queue->ring < 0) {
        slot->block = (struct iocb){
            .aio_data = number, .aio_lio_opcode = request->writes ? IOCB_CMD_PWRITE : IOCB_CMD_PREAD,
            .aio_fildes = request->file, .aio_buf = (uintptr_t)data, .aio_nbytes = request->length,
            .aio_offset = request->offset};
        queue->blocks[queue->unsent] = &slot->block;
    } else {
        prepare_in_ring(queue, slot, data);
    }
    queue->unsent++, queue->in_flight++;
}

/* Sends what was readied. If `waiting`, it then fills `events`, and gives how many. It gives -1 for an error. */
static int64_t exchange_by_aio(struct queue *queue, int waiting) {
    for (int64_t sent = 0, count; sent < queue->unsent; sent += count) {
        count = TEMP_FAILURE_RETRY(syscall(__NR_io_submit, queue->context, queue->unsent - sent, queue->blocks + sent));
        if (count < 0) return -1;
    }
    queue->unsent = 0;
    if (!waiting) return 0;
    return TEMP_FAILURE_RETRY(syscall(__NR_io_getevents, queue->context, 1, queue->depth, queue->events, NULL));
}

static struct request collect(struct queue *queue, const struct io_event *event, double time_s, uint64_t *checksums) {
    struct slot *slot = &queue->slots[event->data];
    char *data = queue->memory + event->data * queue->slot_bytes;
    /* A queue may leave a request unfinished, where a plain call would have gone on. */
    int64_t result = event->res;
    if (result == -EAGAIN || result == -EINTR || (result > 0 && result < slot->request.length)) {
        result = transfer_rest(&slot->request, data, result > 0 ? result : 0);
        time_s = now_s();
    }
    finish(&slot->request, data, result, slot->began_s, time_s, checksums);
    queue->free[queue->free_count++] = event->data;
    queue->in_flight--;
    return slot->request;
}

int64_t queue_reap(struct queue *queue, const struct request *waiting, int64_t count, int64_t *started,
                   struct request *done, uint64_t *checksums, int64_t most_done, double most_s) {
    double time_s = now_s(), until_s = time_s + most_s;
    int64_t done_count = *started = 0;
    for (;;) {
        while (*started < count && queue->in_flight < queue->depth) prepare(queue, &waiting[(*started)++], time_s);
        /* It leaves the queue as full as it can, so that the storage goes on while Python checks what came. */
        int returning = done_count ? queue->in_flight < queue->depth || time_s >= until_s ||
                                         done_count + queue->depth > most_done
                                   : !queue->in_flight;
        int64_t ended = (queue->ring < 0 ? exchange_by_aio : exchange_by_ring)(queue, !returning);
        if (ended < 0) return -errno;
        if (returning) return done_count;
        time_s = now_s();
        for (int64_t at = 0; at < ended; at++, checksums += queue->slot_bytes / PAGE_BYTES)
            done[done_count++] = collect(queue, &queue->events[at], time_s, checksums);
    }
}
