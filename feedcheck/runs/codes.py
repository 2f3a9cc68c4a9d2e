"""The codes of warnings and advice. Programs rely on their text, and the user docs explain each."""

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
    CACHED_COPIES = "cached-copies"
    DAMAGED = "damaged"
    ESTIMATED_SIZE = "estimated-size"
    HELD_OUT = "held-out"
    IGNORED_FILES = "ignored-files"
    MISSING_SHARDS = "missing-shards"
    PACKED_RECORDS = "packed-records"
    PAIRED_FILES = "paired-files"
    PARALLEL_SHARDS = "parallel-shards"
    SEVERAL_MOUNTS = "several-mounts"
    TABLE_OF_PATHS = "table-of-paths"
    TAR_ORDER = "tar-order"
    UNKNOWN_SAMPLE = "unknown-sample"
    WHOLE_CHUNKS = "whole-chunks"
    ZERO_DATA = "zero-data"

    # GPUs and monitors
    ECC_ERRORS = "ecc-errors"
    ECC_OFF = "ecc-off"
    GPU_LOST = "gpu-lost"
    HARDWARE_SLOWDOWN = "hardware-slowdown"
    ONTAP = "ontap"
    POWER_SLOWDOWN = "power-slowdown"
    SHARED_GPU = "shared-gpu"
    SLOW_GPU = "slow-gpu"
    THERMAL_SLOWDOWN = "thermal-slowdown"

    # Advice on mounts and layouts
    ATTRIBUTE_CACHE = "attribute-cache"
    FEW_SHARDS = "few-shards"
    FITS_IN_RAM = "fits-in-ram"
    FS_CACHE = "fs-cache"
    LESS_READAHEAD = "less-readahead"
    MTU = "mtu"
    NCONNECT = "nconnect"
    NFS_VERSION = "nfs-version"
    RDMA = "rdma"
    READAHEAD = "readahead"
    RETRANSMISSIONS = "retransmissions"
    RSIZE = "rsize"
    SMALL_FILES = "small-files"
    SOFT_MOUNT = "soft-mount"
    UDP = "udp"

    # Runs
    ARRAY_CACHE = "array-cache"
    BURST = "burst"
    CHECKPOINT_ELSEWHERE = "checkpoint-elsewhere"
    CHECKPOINT_OVERRUN = "checkpoint-overrun"
    CHECKPOINT_WARM = "checkpoint-warm"
    EMULATED = "emulated"
    FEW_FILES = "few-files"
    GPU_MODEL_UNUSED = "gpu-model-unused"
    HOSTS_DIFFER = "hosts-differ"
    LOW_GPU_RATE = "low-gpu-rate"
    MIRRORS_SHARED = "mirrors-shared"
    MPI_BINDING = "mpi-binding"
    NO_CACHED_STAGE = "no-cached-stage"
    NO_COMPILED_LOOPS = "no-compiled-loops"
    NO_MPI = "no-mpi"
    OTHER_SAMPLES = "other-samples"
    OTHER_TRAFFIC = "other-traffic"
    READ_AMPLIFICATION = "read-amplification"
    RETRIES = "retries"
    SLOW_FILES = "slow-files"
    SLOW_MIRROR = "slow-mirror"
    SMALL_DATASET = "small-dataset"
    STALL = "stall"
    STRAGGLER = "straggler"
    UNEVEN_SHARES = "uneven-shares"
    NO_PLATEAU = "no-plateau"
    STUCK_WORKER = "stuck-worker"
    UNEVEN_CONSTITUENTS = "uneven-constituents"
    WEIGHTS_DIFFER = "weights-differ"

    # Benches
    BUS_LIMIT = "bus-limit"
    CLIENT_CACHE = "client-cache"
    CLIENT_LIMIT = "client-limit"
    FEW_READS = "few-reads"
    LEFT_BEHIND = "left-behind"
    LEFTOVER_REMOVED = "leftover-removed"
    LINK_LIMIT = "link-limit"
    MODEL_COPIES = "model-copies"
    MODEL_ELSEWHERE = "model-elsewhere"
    OTHER_BENCH = "other-bench"
    OUT_OF_ROOM = "out-of-room"
    RATE_NOT_REACHED = "rate-not-reached"
    SLOWED = "slowed"
    STILL_RISING = "still-rising"

    # Watches and logs
    ASSUMED_ZONE = "assumed-zone"
    DATA_NOT_SEEN = "data-not-seen"
    GPU_ORDER = "gpu-order"
    IDLE_GPU = "idle-gpu"
    LOGS_ONLY = "logs-only"
    NO_GPU = "no-gpu"
    NO_READS = "no-reads"
    SERVER_SILENT = "server-silent"
    SHIFTED_LOGS = "shifted-logs"
    SHORT_OVERLAP = "short-overlap"
    SKIPPED_LINES = "skipped-lines"
    UNCOUNTED_READS = "uncounted-reads"
    UNUSED_GPUS = "unused-gpus"

    # Acceptance tests and comparisons
    DOUBTFUL_RUN = "doubtful-run"
    EVENTS_UNFINISHED = "events-unfinished"
    NO_COMMON_POINTS = "no-common-points"
    UNMATCHED_CHECK = "unmatched-check"

    # Sizing
    ASSUMED = "assumed"
    ASSUMED_RATE = "assumed-rate"
    ASSUMED_SERVERS = "assumed-servers"
    ASSUMED_WRITES = "assumed-writes"
    CACHE_TOO_SMALL = "cache-too-small"
    CHECKPOINT_LOSS = "checkpoint-loss"
    CHECKPOINT_MEMORY = "checkpoint-memory"
    CHECKPOINTS_TOGETHER = "checkpoints-together"
    CLUSTERS = "clusters"
    COLD_EPOCH = "cold-epoch"
    DRIVES = "drives"
    EVEN_SHELVES = "even-shelves"
    FIO_CACHE = "fio-cache"
    FIO_PATTERN = "fio-pattern"
    FIO_UNCONFIRMED = "fio-unconfirmed"
    GUIDANCE = "guidance"
    LOCAL_DISK = "local-disk"
    LOW_RATE = "low-rate"
    MEASURED_SUPPLY = "measured-supply"
    MLPERF_CACHE = "mlperf-cache"
    NEARLY_FULL = "nearly-full"
    NO_PRICE = "no-price"
    NODES = "nodes"
    NOT_SIZED = "not-sized"
    OTHER_GPU = "other-gpu"
    POWER_INCOMPLETE = "power-incomplete"
    SHELF_PORTS = "shelf-ports"
    SHELVES = "shelves"
    SMALL_CHECKPOINT = "small-checkpoint"
    STALLED = "stalled"
    UNCHECKED = "unchecked"
    UNCOUNTED_CACHE = "uncounted-cache"
    UNKNOWN = "unknown"
    UNSTAGGERED = "unstaggered"
    VOLUMES = "volumes"
    WOULD_STARVE = "would-starve"

    # Plans
    ASSUMED_PDUS = "assumed-pdus"
    EARLY_ARRAYS = "early-arrays"
    FEWER_ARRAYS = "fewer-arrays"
    LAST_PHASE = "last-phase"
    NO_PLAN = "no-plan"
    NO_TOTAL = "no-total"
    NOT_PLANNED = "not-planned"
    ONE_LINK = "one-link"
    ONE_RACK = "one-rack"
    PHASE_STORAGE = "phase-storage"
    POWER_FEEDS = "power-feeds"
    SLOWED_LINKS = "slowed-links"
    UNPRICED = "unpriced"
