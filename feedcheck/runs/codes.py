"""The codes of warnings and advice. Programs rely on their text, and the reference shows their comments."""

from enum import Enum


class Code(str, Enum):
    """A code is also its own text, wherever it is compared, printed or saved."""

    __str__, __repr__ = str.__str__, str.__repr__

    @classmethod
    def _missing_(cls, value: object) -> "Code | None":
        """A stored folder may have a code that this release does not give. It is kept as it is."""
        if not isinstance(value, str):
            return None
        code = str.__new__(cls, value)
        code._name_ = code._value_ = value
        return code

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: object, handler: object) -> dict[str, str]:
        """For the same reason, the JSON may hold any text here."""
        return {"type": "string"}

    # The data
    #: Photos have copies of their pixels beside them, and the copies were tested.
    CACHED_COPIES = "cached-copies"
    #: Damaged data was skipped.
    DAMAGED = "damaged"
    #: The dataset's size is estimated from some of its files.
    ESTIMATED_SIZE = "estimated-size"
    #: Validation data was left out.
    HELD_OUT = "held-out"
    #: Other files were left out.
    IGNORED_FILES = "ignored-files"
    #: The shards' names or an index show that some are missing.
    MISSING_SHARDS = "missing-shards"
    #: Records were packed into sequences.
    PACKED_RECORDS = "packed-records"
    #: Files that are named alike were tested as one sample together.
    PAIRED_FILES = "paired-files"
    #: There is a set of shards for each field, and a sample took a record from each.
    PARALLEL_SHARDS = "parallel-shards"
    #: The files lie on more than one mount. If one may be served from RAM, only an NFS count can still prove reads
    #: cold.
    SEVERAL_MOUNTS = "several-mounts"
    #: The data is a table of paths, and the files that its rows name were tested.
    TABLE_OF_PATHS = "table-of-paths"
    #: WebDataset would misread the tars.
    TAR_ORDER = "tar-order"
    #: It is not known what one sample is.
    UNKNOWN_SAMPLE = "unknown-sample"
    #: Each shuffled sample of a Zarr array costs a whole chunk.
    WHOLE_CHUNKS = "whole-chunks"
    #: A tenth of the data or more is zeros.
    ZERO_DATA = "zero-data"

    # GPUs and monitors
    #: The count of corrected errors rose, or there are uncorrected ones.
    ECC_ERRORS = "ecc-errors"
    #: ECC is off.
    ECC_OFF = "ecc-off"
    #: A GPU fell off the bus.
    GPU_LOST = "gpu-lost"
    #: A GPU's hardware slowed it in 5 % of the readings or more.
    HARDWARE_SLOWDOWN = "hardware-slowdown"
    #: The array's own figures are missing or incomplete.
    ONTAP = "ontap"
    #: A power cap that was set below the default slowed a GPU in 5 % of the readings or more.
    POWER_SLOWDOWN = "power-slowdown"
    #: A process other than the job is on the GPU. `watch --duration` cannot tell this.
    SHARED_GPU = "shared-gpu"
    #: A GPU's clock under load is over 10 % below that of the others of its model.
    SLOW_GPU = "slow-gpu"
    #: Heat slowed a GPU in 5 % of the readings or more.
    THERMAL_SLOWDOWN = "thermal-slowdown"

    # Advice on mounts and layouts
    #: The mount has `noac`, `actimeo=0` or `lookupcache=none`.
    ATTRIBUTE_CACHE = "attribute-cache"
    #: The data is streamed, and has fewer files than there are GPUs.
    FEW_SHARDS = "few-shards"
    #: The dataset is smaller than this host's RAM.
    FITS_IN_RAM = "fits-in-ram"
    #: The mount has `fsc`.
    FS_CACHE = "fs-cache"
    #: The data is mapped, and readahead is over four times a sample's size.
    LESS_READAHEAD = "less-readahead"
    #: The MTU is under 9000, on a link of 10 Gb/s or more.
    MTU = "mtu"
    #: The mount has only one TCP connection.
    NCONNECT = "nconnect"
    #: The mount uses NFS 2 or 4.0, or any NFS 4 for many small files. It is never given for a mount over RDMA.
    NFS_VERSION = "nfs-version"
    #: The mount uses TCP on an adapter that can do RDMA. ONTAP offers RDMA for NFS 4.0 from 9.10.1, for 4.1 from
    #: 9.14.1, and for 3 from 9.15.1.
    RDMA = "rdma"
    #: The data is streamed, and readahead is under 1 MiB.
    READAHEAD = "readahead"
    #: Requests were sent again. For `inspect`, over 1 in 10,000 since mounting.
    RETRANSMISSIONS = "retransmissions"
    #: `rsize` is under 256 KiB.
    RSIZE = "rsize"
    #: There are 1,000 files or more, of under 1 MB on average.
    SMALL_FILES = "small-files"
    #: The mount is `soft`.
    SOFT_MOUNT = "soft-mount"
    #: The mount uses UDP.
    UDP = "udp"

    # Runs
    #: Re-reads were faster, so the storage has a cache before slower disks.
    ARRAY_CACHE = "array-cache"
    #: The storage was faster at first, as with burst credits.
    BURST = "burst"
    #: The checkpoint folder is on other storage than the data.
    CHECKPOINT_ELSEWHERE = "checkpoint-elsewhere"
    #: A checkpoint took longer than the time between checkpoints.
    CHECKPOINT_OVERRUN = "checkpoint-overrun"
    #: The checkpoint folder is in RAM.
    CHECKPOINT_WARM = "checkpoint-warm"
    #: `--device auto` did not use real GPUs, and the message says why.
    EMULATED = "emulated"
    #: There are fewer files than GPUs, so GPUs shared a pipeline; or in a replay, fewer than workers.
    FEW_FILES = "few-files"
    #: A GPU rate was given too, so the GPU model's rate was not used.
    GPU_MODEL_UNUSED = "gpu-model-unused"
    #: Some servers differ from the others in their mount, link, drivers, kernel or cores, or lack the data.
    HOSTS_DIFFER = "hosts-differ"
    #: The catalog's rate may understate demand.
    LOW_GPU_RATE = "low-gpu-rate"
    #: The kernel treats two mirrors as one mount.
    MIRRORS_SHARED = "mirrors-shared"
    #: A rank is bound to one core.
    MPI_BINDING = "mpi-binding"
    #: Your own pipeline could not read the copies in RAM, so the CPU was not tested.
    NO_CACHED_STAGE = "no-cached-stage"
    #: The test host was the limit on loose files, and feedcheck was installed without a C compiler.
    NO_COMPILED_LOOPS = "no-compiled-loops"
    #: MPI ranks ran without `--mpi`.
    NO_MPI = "no-mpi"
    #: The samples are under half or over twice the workload's size, or are tokens for a workload that takes none. In a
    #: replay, the files differ from the job's by over 10 %, or a further kind lasts for under 90 % of the samples.
    OTHER_SAMPLES = "other-samples"
    #: Other programs read from the NFS mount during the run.
    OTHER_TRAFFIC = "other-traffic"
    #: With random or mapped access, the storage gave at least twice the bytes that were used. From `size`: the demand
    #: rests on the default readahead, and one of 16 MiB would need more arrays.
    READ_AMPLIFICATION = "read-amplification"
    #: Requests to a URL or a bucket were repeated.
    RETRIES = "retries"
    #: Some files are much slower than the rest.
    SLOW_FILES = "slow-files"
    #: One mirror sets the ceiling.
    SLOW_MIRROR = "slow-mirror"
    #: The array's cache is not stated, and may have served the reads. From `size`: the supply was measured with
    #: `--array-cache included`.
    SMALL_DATASET = "small-dataset"
    #: A stall of 2 s or more stood out, or the storage paused for 2 % of the time or more. It is not given in a check
    #: with events.
    STALL = "stall"
    #: Some servers fell far behind the others, so the array may give more.
    STRAGGLER = "straggler"
    #: Flat out, some servers got a small part of the total, which a full array may cause too.
    UNEVEN_SHARES = "uneven-shares"
    #: The total was still growing with the servers, so it is only a lower bound.
    NO_PLATEAU = "no-plateau"
    #: A killed worker is still held by a dead mount.
    STUCK_WORKER = "stuck-worker"
    #: One FlexGroup constituent served over twice the mean.
    UNEVEN_CONSTITUENTS = "uneven-constituents"
    #: The catalog has no rate for a tested host's GPU, so another stands in for it.
    UNKNOWN_GPU = "unknown-gpu"
    #: Ranks ended with unequal or non-finite weights.
    WEIGHTS_DIFFER = "weights-differ"

    # Benches
    #: A GPU's PCIe link set the figure, so the storage may do better.
    BUS_LIMIT = "bus-limit"
    #: This host's cache may have served the test, so a result may be too good.
    CLIENT_CACHE = "client-cache"
    #: The test host set the figure, so the storage may do better.
    CLIENT_LIMIT = "client-limit"
    #: A result rests on few reads, and may be too good.
    FEW_READS = "few-reads"
    #: A bench's folder could not be removed.
    LEFT_BEHIND = "left-behind"
    #: The folder of a killed bench was removed.
    LEFTOVER_REMOVED = "leftover-removed"
    #: The network link set the figure, so the storage may do better.
    LINK_LIMIT = "link-limit"
    #: Chunks of a KV cache were not found, since they were stored too late or their missing names were cached.
    LOST_HITS = "lost-hits"
    #: Further copies of the weights were left out.
    MODEL_COPIES = "model-copies"
    #: The model is on other storage than the folder that you named.
    MODEL_ELSEWHERE = "model-elsewhere"
    #: Another bench may be running.
    OTHER_BENCH = "other-bench"
    #: A test ran out of room, so the storage may do better.
    OUT_OF_ROOM = "out-of-room"
    #: A paced load fell behind its `--rate`.
    RATE_NOT_REACHED = "rate-not-reached"
    #: A rate fell during the test.
    SLOWED = "slowed"
    #: The rate was still rising with the requests in flight, so the storage may do better.
    STILL_RISING = "still-rising"

    # Watches and logs
    #: A log's time zone was assumed.
    ASSUMED_ZONE = "assumed-zone"
    #: The job was never seen with a file under DATA open.
    DATA_NOT_SEEN = "data-not-seen"
    #: It is not known which GPUs `CUDA_VISIBLE_DEVICES` names, so all were watched.
    GPU_ORDER = "gpu-order"
    #: A GPU was idle, and may not be part of the job.
    IDLE_GPU = "idle-gpu"
    #: The answer rests on logs, which show less than a watch.
    LOGS_ONLY = "logs-only"
    #: No GPU could be read.
    NO_GPU = "no-gpu"
    #: The log's mount or column shows no reads at all, and another does.
    NO_READS = "no-reads"
    #: The mount's server stopped answering.
    SERVER_SILENT = "server-silent"
    #: The logs seem to be in different time zones.
    SHIFTED_LOGS = "shifted-logs"
    #: The logs together cover only a part of the job.
    SHORT_OVERLAP = "short-overlap"
    #: Lines of a log could not be read.
    SKIPPED_LINES = "skipped-lines"
    #: The mount has no byte count, so reads are all that the job read, cached or not.
    UNCOUNTED_READS = "uncounted-reads"
    #: GPUs that show no work were left out.
    UNUSED_GPUS = "unused-gpus"

    # Acceptance tests and comparisons
    #: The figures of a compared run may not be the storage's.
    DOUBTFUL_RUN = "doubtful-run"
    #: A check's events were begun, but not all were finished.
    EVENTS_UNFINISHED = "events-unfinished"
    #: Two results have nothing in common to compare.
    NO_COMMON_POINTS = "no-common-points"
    #: Only one of the compared tests has this check.
    UNMATCHED_CHECK = "unmatched-check"

    # Sizing
    #: A figure is assumed, and the message says which.
    ASSUMED = "assumed"
    #: The server's training rate is assumed or estimated. From `bench`: the GPU's prefill rate is.
    ASSUMED_RATE = "assumed-rate"
    #: The number of servers is assumed.
    ASSUMED_SERVERS = "assumed-servers"
    #: The array's write rate is assumed.
    ASSUMED_WRITES = "assumed-writes"
    #: The servers' caches cannot hold that part of the data.
    CACHE_TOO_SMALL = "cache-too-small"
    #: Checkpoints cost much GPU time, and no storage can cure that.
    CHECKPOINT_LOSS = "checkpoint-loss"
    #: A server's part of an asynchronous checkpoint does not fit in its RAM.
    CHECKPOINT_MEMORY = "checkpoint-memory"
    #: A limit would break if the jobs' checkpoints coincided.
    CHECKPOINTS_TOGETHER = "checkpoints-together"
    #: The build takes more than one cluster.
    CLUSTERS = "clusters"
    #: Servers need more until their caches are full.
    COLD_EPOCH = "cold-epoch"
    #: Larger drives would need fewer arrays.
    DRIVES = "drives"
    #: Some shelves only even out the arrays.
    EVEN_SHELVES = "even-shelves"
    #: fio's reads may have come from RAM.
    FIO_CACHE = "fio-cache"
    #: fio's reads were small, or mixed with writes.
    FIO_PATTERN = "fio-pattern"
    #: No disk confirms fio's reads.
    FIO_UNCONFIRMED = "fio-unconfirmed"
    #: Vendors allow more bandwidth for this server than the workload needs.
    GUIDANCE = "guidance"
    #: The run that gave the supply measured the local disk, not an array.
    LOCAL_DISK = "local-disk"
    #: The training rate may be too low.
    LOW_RATE = "low-rate"
    #: The measured supply is taken as one array's.
    MEASURED_SUPPLY = "measured-supply"
    #: What the hosts' RAM could hold is taken off MLPerf Storage's result.
    MLPERF_CACHE = "mlperf-cache"
    #: The storage is over 90 % full.
    NEARLY_FULL = "nearly-full"
    #: A price is missing, so a total is left out.
    NO_PRICE = "no-price"
    #: The message says how many nodes the supply is taken to come from.
    NODES = "nodes"
    #: An array could not be sized, and is left out.
    NOT_SIZED = "not-sized"
    #: The training rate was measured on another GPU.
    OTHER_GPU = "other-gpu"
    #: A figure is missing, so a total has only the servers' power.
    POWER_INCOMPLETE = "power-incomplete"
    #: An array may have too few ports for its shelves.
    SHELF_PORTS = "shelf-ports"
    #: No shelves were added, since it is not known which fit.
    SHELVES = "shelves"
    #: The checkpoint that was given is under half the model's.
    SMALL_CHECKPOINT = "small-checkpoint"
    #: The storage stalled during the run. The worst point's share of stalled time is taken off the supply.
    STALLED = "stalled"
    #: A limit was not checked, since a figure for it is not known.
    UNCHECKED = "unchecked"
    #: The watch counted only reads from storage, so the job's demand may be higher.
    UNCOUNTED_CACHE = "uncounted-cache"
    #: A figure is missing, so a total is left out.
    UNKNOWN = "unknown"
    #: Fewer arrays would do if the jobs took turns to write their checkpoints.
    UNSTAGGERED = "unstaggered"
    #: The build takes more than one volume.
    VOLUMES = "volumes"
    #: The run starved for a cause that bandwidth does not cure, so the job would starve on this build too.
    WOULD_STARVE = "would-starve"

    # Plans
    #: The feeds of racks that are already there are assumed.
    ASSUMED_PDUS = "assumed-pdus"
    #: An early phase buys arrays before their speed is needed.
    EARLY_ARRAYS = "early-arrays"
    #: Fewer arrays than `size` gives cost less, with their switches, racks and cables.
    FEWER_ARRAYS = "fewer-arrays"
    #: The phases ended below the site's servers, so one was added.
    LAST_PHASE = "last-phase"
    #: An array could not be planned, and the message says why.
    NO_PLAN = "no-plan"
    #: A device lacks a price, so there is no total.
    NO_TOTAL = "no-total"
    #: The message lists what the plan leaves out.
    NOT_PLANNED = "not-planned"
    #: Each controller has one link, so a switch that fails takes a controller with it.
    ONE_LINK = "one-link"
    #: Everything stands in one rack.
    ONE_RACK = "one-rack"
    #: A phase needs more storage to work by itself than `size` gives.
    PHASE_STORAGE = "phase-storage"
    #: Some devices slow down or stop when a feed fails.
    POWER_FEEDS = "power-feeds"
    #: A device's links run below their speed on this switch, and the plan is sized for that.
    SLOWED_LINKS = "slowed-links"
    #: Some items have no price, and the total leaves them out.
    UNPRICED = "unpriced"
