/* What Python may call. cffi reads this file when feedcheck is built, so it holds nothing but declarations.
 *
 * A function begins nothing new after `most_s`, so that its caller can report progress and see a request to stop.
 */

/* One read or write. REQUEST in engine.py has the same fields, and explains them. */
struct request {
    int64_t file, offset, length, writes, page, result;
    uint64_t first_word;
    double check_after_s;
    int64_t has_checksums;
    double due_s, seconds;
};

/* Carries out requests one after another, in place, and gives how many. Each has a row of `checksums`.
 * `noise` is NOISE in pattern.py. */
int64_t transfer_in_turn(struct request *requests, int64_t count, char *memory, int64_t slot_bytes, uint64_t *checksums,
                         const uint64_t *noise, int evict, double most_s);

/* Keeps up to `depth` requests in flight. Opening gives NULL, and sets errno, if the kernel refuses. */
struct queue;
struct queue *queue_open(int uring, int64_t depth, char *memory, int64_t slot_bytes, const uint64_t *noise);
void queue_close(struct queue *queue);
/* Starts waiting requests, sets `*started` to how many, and gives how many it put into `done`, or minus the errno. */
int64_t queue_reap(struct queue *queue, const struct request *waiting, int64_t count, int64_t *started,
                   struct request *done, uint64_t *checksums, int64_t most_done, double most_s);

/* Reads `length` bytes, or up to the file's end, in calls of the given sizes, of which the last repeats. No call reaches
 * beyond `room`. It gives the bytes read, or minus the errno. */
int64_t read_in_calls(int fd, int64_t offset, int64_t length, char *buffer, int64_t room, const int64_t *calls,
                      int64_t call_count);

/* Why `read_files` stopped at a file, other than for an error of the system's, which is positive. */
enum { ENDED_EARLY = -1, ENDED_UNUSUALLY = -2 };

/* The rest set `*done` to the number of items that went well, and give 0 or why the next one did not.
 * The first three arguments are a `PackedPaths`. It also stops at a file that begins with the first two bytes of `marks`
 * but does not end with the other two. `marks` may be NULL. */
int read_files(const char *folders, const char *names, const int64_t *starts, int flags, int evict, const char *marks,
               char *buffer, int64_t room, const int64_t *calls, int64_t call_count, int64_t *sizes, double *seconds,
               int64_t count, double most_s, int64_t *done);
int stat_names(int folder, const char *names, int64_t count, double most_s, int64_t *done);
int open_names(int folder, const char *names, int64_t count, double most_s, int64_t *done);
