"""The codes of warnings and advice. Programs rely on their text, and the reference shows their comments.

A comment says what the code means and then, after "Fix:", what to do.
"""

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
    #: Fix: Give `--format images` to test the photos.
    CACHED_COPIES = "cached-copies"
    #: Damaged data was skipped.
    #: Fix: Find it with `inspect --verify`, and replace it.
    DAMAGED = "damaged"
    #: The dataset's size is estimated from some of its files.
    #: Fix: If a few files are far larger than the rest, take the demand as too low.
    ESTIMATED_SIZE = "estimated-size"
    #: Validation data was left out.
    #: Fix: Name it too, to read it.
    HELD_OUT = "held-out"
    #: Other files were left out.
    #: Fix: If they are the data, name them or give `--format`.
    IGNORED_FILES = "ignored-files"
    #: The shards' names or an index show that some are missing.
    #: Fix: Copy the missing shards.
    MISSING_SHARDS = "missing-shards"
    #: Records were packed into sequences.
    #: Fix: Give `--sample-size` if your sequences have another size.
    PACKED_RECORDS = "packed-records"
    #: Files that are named alike were tested as one sample together.
    #: Fix: If each file is a sample, give `--sample-files 1`.
    PAIRED_FILES = "paired-files"
    #: There is a set of shards for each field, and a sample took a record from each.
    #: Fix: If each record is a sample, give `--sample-files 1`.
    PARALLEL_SHARDS = "parallel-shards"
    #: The files lie on more than one mount. If one may be served from RAM, only an NFS count can still prove reads
    #: cold.
    #: Fix: Test each mount by itself.
    SEVERAL_MOUNTS = "several-mounts"
    #: The data is a table of paths, and the files that its rows name were tested.
    #: Fix: To read only the rows, give `--sample-files 1`.
    TABLE_OF_PATHS = "table-of-paths"
    #: WebDataset would misread the tars.
    #: Fix: Write the tars with each sample's members next to each other.
    TAR_ORDER = "tar-order"
    #: It is not known what one sample is.
    #: Fix: Give `--sample-size` or `--sample-files`.
    UNKNOWN_SAMPLE = "unknown-sample"
    #: Each shuffled sample of a Zarr array costs a whole chunk.
    #: Fix: Store it in smaller chunks, or read it in order.
    WHOLE_CHUNKS = "whole-chunks"
    #: A tenth of the data or more is zeros.
    #: Fix: Test with real data, or with that of `generate`.
    ZERO_DATA = "zero-data"

    # GPUs and monitors
    #: The count of corrected errors rose, or there are uncorrected ones.
    #: Fix: Have the GPU checked.
    ECC_ERRORS = "ecc-errors"
    #: ECC is off.
    #: Fix: Turn it on, unless your jobs run without it.
    ECC_OFF = "ecc-off"
    #: A GPU fell off the bus.
    #: Fix: Look for Xid errors in the kernel's log, and have the GPU checked.
    GPU_LOST = "gpu-lost"
    #: A GPU's hardware slowed it in 5 % of the readings or more.
    #: Fix: Check its power supply and cooling.
    HARDWARE_SLOWDOWN = "hardware-slowdown"
    #: The array's own figures are missing or incomplete.
    #: Fix: Check the address, the login and the volume's name.
    ONTAP = "ontap"
    #: A power cap that was set below the default slowed a GPU in 5 % of the readings or more.
    #: Fix: Raise the cap, unless it is meant.
    POWER_SLOWDOWN = "power-slowdown"
    #: A process other than the job is on the GPU. `watch --duration` cannot tell this.
    #: Fix: Stop that process, and measure again.
    SHARED_GPU = "shared-gpu"
    #: A GPU's clock under load is over 10 % below that of the others of its model.
    #: Fix: Check its cooling, power cap and clock settings.
    SLOW_GPU = "slow-gpu"
    #: Heat slowed a GPU in 5 % of the readings or more.
    #: Fix: Check its cooling.
    THERMAL_SLOWDOWN = "thermal-slowdown"

    # Advice on mounts and layouts
    #: The mount has `noac`, `actimeo=0` or `lookupcache=none`.
    #: Fix: Mount without that option.
    ATTRIBUTE_CACHE = "attribute-cache"
    #: The data is streamed, and has fewer files than there are GPUs.
    #: Fix: Split the data into more shards.
    FEW_SHARDS = "few-shards"
    #: The dataset is smaller than this host's RAM.
    #: Fix: Run with `--epochs 2` to see what later epochs get.
    FITS_IN_RAM = "fits-in-ram"
    #: The mount has `fsc`.
    #: Fix: Mount without it to measure the storage.
    FS_CACHE = "fs-cache"
    #: The data is mapped, and readahead is over four times a sample's size.
    #: Fix: Lower the mount's readahead.
    LESS_READAHEAD = "less-readahead"
    #: The MTU is under 9000, on a link of 10 Gb/s or more.
    #: Fix: Use jumbo frames along the whole path.
    MTU = "mtu"
    #: The mount has only one TCP connection.
    #: Fix: Mount with `nconnect`.
    NCONNECT = "nconnect"
    #: The mount uses NFS 2 or 4.0, or any NFS 4 for many small files. It is never given for a mount over RDMA.
    #: Fix: Try the version that the advice names.
    NFS_VERSION = "nfs-version"
    #: The mount uses TCP on an adapter that can do RDMA. ONTAP offers RDMA for NFS 4.0 from 9.10.1, for 4.1 from
    #: 9.14.1, and for 3 from 9.15.1.
    #: Fix: Try a mount over RDMA.
    RDMA = "rdma"
    #: The data is streamed, and readahead is under 1 MiB.
    #: Fix: Raise the mount's readahead.
    READAHEAD = "readahead"
    #: Requests were sent again. For `inspect`, over 1 in 10,000 since mounting.
    #: Fix: Check the network for lost packets, and the server's load.
    RETRANSMISSIONS = "retransmissions"
    #: `rsize` is under 256 KiB.
    #: Fix: Raise it on the mount and on the server.
    RSIZE = "rsize"
    #: There are 1,000 files or more, of under 1 MB on average.
    #: Fix: Pack them into shards.
    SMALL_FILES = "small-files"
    #: The mount is `soft`.
    #: Fix: Mount with `hard`.
    SOFT_MOUNT = "soft-mount"
    #: The mount uses UDP.
    #: Fix: Mount over TCP.
    UDP = "udp"

    # Runs
    #: Re-reads were faster, so the storage has a cache before slower disks.
    #: Fix: Expect the slower rate for data that outgrows the cache.
    ARRAY_CACHE = "array-cache"
    #: The storage was faster at first, as with burst credits.
    #: Fix: Plan with the later rate, as the answer does.
    BURST = "burst"
    #: The checkpoint folder is on other storage than the data.
    #: Fix: Move it, or in a spec say `checkpoint_elsewhere = true`.
    CHECKPOINT_ELSEWHERE = "checkpoint-elsewhere"
    #: A checkpoint took longer than the time between checkpoints.
    #: Fix: Give a longer `--checkpoint-every`, or use faster storage.
    CHECKPOINT_OVERRUN = "checkpoint-overrun"
    #: The checkpoint folder is in RAM.
    #: Fix: Give a `--checkpoint-dir` on the storage.
    CHECKPOINT_WARM = "checkpoint-warm"
    #: `--device auto` did not use real GPUs, and the message says why.
    #: Fix: To train on real GPUs, supply what the message names.
    EMULATED = "emulated"
    #: There are fewer files than GPUs, so GPUs shared a pipeline; or in a replay, fewer than workers.
    #: Fix: Split the data into more files.
    FEW_FILES = "few-files"
    #: A GPU rate was given too, so the GPU model's rate was not used.
    #: Fix: Give only one of the two.
    GPU_MODEL_UNUSED = "gpu-model-unused"
    #: Some servers differ from the others in their mount, link, drivers, kernel or cores, or lack the data.
    #: Fix: Make them alike, unless that is meant.
    HOSTS_DIFFER = "hosts-differ"
    #: The catalog's rate may understate demand.
    #: Fix: Give your own `--gpu-rate`, or for `bench` a `--prefill-rate`.
    LOW_GPU_RATE = "low-gpu-rate"
    #: The kernel treats two mirrors as one mount.
    #: Fix: Mount with `vers=3`, or use `max_connect` in place of mirrors.
    MIRRORS_SHARED = "mirrors-shared"
    #: A rank is bound to one core.
    #: Fix: Use `mpirun --bind-to none`, or `srun --cpu-bind=none`.
    MPI_BINDING = "mpi-binding"
    #: Your own pipeline could not read the copies in RAM, so the CPU was not tested.
    #: Fix: Have it take files whatever their names, since the copies have none.
    NO_CACHED_STAGE = "no-cached-stage"
    #: The test host was the limit on loose files, and feedcheck was installed without a C compiler.
    #: Fix: Install a C compiler, and then feedcheck again.
    NO_COMPILED_LOOPS = "no-compiled-loops"
    #: MPI ranks ran without `--mpi`.
    #: Fix: Give `--mpi`.
    NO_MPI = "no-mpi"
    #: The samples are under half or over twice the workload's size, or are tokens for a workload that takes none. In a
    #: replay, the files differ from the job's by over 10 %, or a further kind lasts for under 90 % of the samples.
    #: Fix: Test on the job's own data, or on that of `generate --workload`.
    OTHER_SAMPLES = "other-samples"
    #: Other programs read from the NFS mount during the run.
    #: Fix: Stop them, and measure again.
    OTHER_TRAFFIC = "other-traffic"
    #: With random or mapped access, the storage gave at least twice the bytes that were used. From `size`: the demand
    #: rests on the default readahead, and one of 16 MiB would need more arrays.
    #: Fix: Check the mount's readahead.
    READ_AMPLIFICATION = "read-amplification"
    #: Requests to a URL or a bucket were repeated.
    #: Fix: Check the server for throttling and errors.
    RETRIES = "retries"
    #: Some files are much slower than the rest.
    #: Fix: Find out where the named files lie, such as on a colder tier.
    SLOW_FILES = "slow-files"
    #: One mirror sets the ceiling.
    #: Fix: Check its path and its controller.
    SLOW_MIRROR = "slow-mirror"
    #: The array's cache is not stated, and may have served the reads. From `size`: the supply was measured with
    #: `--array-cache included`.
    #: Fix: Give the cache's size as `--array-cache`.
    SMALL_DATASET = "small-dataset"
    #: A stall of 2 s or more stood out, or the storage paused for 2 % of the time or more. It is not given in a check
    #: with events.
    #: Fix: Look in the storage's and the network's logs at that time.
    STALL = "stall"
    #: Some servers fell far behind the others, so the array may give more.
    #: Fix: Check how the named servers differ from the others.
    STRAGGLER = "straggler"
    #: Flat out, some servers got a small part of the total, which a full array may cause too.
    #: Fix: Test each server alone, with `--each`.
    UNEVEN_SHARES = "uneven-shares"
    #: The total was still growing with the servers, so it is only a lower bound.
    #: Fix: Measure with more servers.
    NO_PLATEAU = "no-plateau"
    #: A killed worker is still held by a dead mount.
    #: Fix: Restore the mount, so that the worker can end.
    STUCK_WORKER = "stuck-worker"
    #: One FlexGroup constituent served over twice the mean.
    #: Fix: Use more and smaller files, or rebalance the FlexGroup.
    UNEVEN_CONSTITUENTS = "uneven-constituents"
    #: The catalog has no rate for a tested host's GPU, so another stands in for it.
    #: Fix: Give `--gpu-rate` or `--gpu-model`.
    UNKNOWN_GPU = "unknown-gpu"
    #: Ranks ended with unequal or non-finite weights.
    #: Fix: Check the GPUs and their links, or try `--precision fp32`.
    WEIGHTS_DIFFER = "weights-differ"

    # Benches
    #: A GPU's PCIe link set the figure, so the storage may do better.
    #: Fix: Check the link's generation and lanes, or use more GPUs.
    BUS_LIMIT = "bus-limit"
    #: This host's cache may have served the test, so a result may be too good.
    #: Fix: Remove the cause that the message names, and measure again.
    CLIENT_CACHE = "client-cache"
    #: The test host set the figure, so the storage may do better.
    #: Fix: Add servers with `--hosts`.
    CLIENT_LIMIT = "client-limit"
    #: A result rests on few reads, and may be too good.
    #: Fix: Give a longer `--duration`.
    FEW_READS = "few-reads"
    #: A bench's folder could not be removed.
    #: Fix: Remove it by hand.
    LEFT_BEHIND = "left-behind"
    #: The folder of a killed bench was removed.
    #: Fix: Nothing.
    LEFTOVER_REMOVED = "leftover-removed"
    #: A KV cache's waits were measured under a lighter load than was asked for, and may be too good.
    #: Fix: Read them as those of the load that the message names.
    LIGHT_LOAD = "light-load"
    #: The network link set the figure, so the storage may do better.
    #: Fix: Add links, or servers with `--hosts`.
    LINK_LIMIT = "link-limit"
    #: Chunks of a KV cache were not found, since they were stored too late or their missing names were cached.
    #: Fix: On NFS, mount with `lookupcache=positive`.
    LOST_HITS = "lost-hits"
    #: Further copies of the weights were left out.
    #: Fix: If your server loads another copy, name that one.
    MODEL_COPIES = "model-copies"
    #: The model is on other storage than the folder that you named.
    #: Fix: Copy the model to the storage under test.
    MODEL_ELSEWHERE = "model-elsewhere"
    #: Another bench may be running.
    #: Fix: Wait for it to end, and measure again.
    OTHER_BENCH = "other-bench"
    #: A test ran out of room, so the storage may do better.
    #: Fix: Give a larger `--size`.
    OUT_OF_ROOM = "out-of-room"
    #: A paced load fell behind its `--rate`.
    #: Fix: Give a lower `--rate`.
    RATE_NOT_REACHED = "rate-not-reached"
    #: A rate fell during the test.
    #: Fix: Plan with the later rate.
    SLOWED = "slowed"
    #: The rate was still rising with the requests in flight, so the storage may do better.
    #: Fix: Give more `--threads`, or more servers.
    STILL_RISING = "still-rising"

    # Watches and logs
    #: A log's time zone was assumed.
    #: Fix: Check that it is the right one.
    ASSUMED_ZONE = "assumed-zone"
    #: The job was never seen with a file under DATA open.
    #: Fix: Check that it reads from there.
    DATA_NOT_SEEN = "data-not-seen"
    #: It is not known which GPUs `CUDA_VISIBLE_DEVICES` names, so all were watched.
    #: Fix: Name the GPUs there by their UUIDs.
    GPU_ORDER = "gpu-order"
    #: A GPU was idle, and may not be part of the job.
    #: Fix: Set `CUDA_VISIBLE_DEVICES` to the job's GPUs.
    IDLE_GPU = "idle-gpu"
    #: The answer rests on logs, which show less than a watch.
    #: Fix: Run the job under `watch`.
    LOGS_ONLY = "logs-only"
    #: No GPU could be read.
    #: Fix: Check NVIDIA's driver, and `CUDA_VISIBLE_DEVICES`.
    NO_GPU = "no-gpu"
    #: The log's mount or column shows no reads at all, and another does.
    #: Fix: If the other holds the data, give `--mount`.
    NO_READS = "no-reads"
    #: The mount's server stopped answering.
    #: Fix: Check the server and the network.
    SERVER_SILENT = "server-silent"
    #: The logs seem to be in different time zones.
    #: Fix: State each log's time zone.
    SHIFTED_LOGS = "shifted-logs"
    #: The logs together cover only a part of the job.
    #: Fix: Give logs of the same time.
    SHORT_OVERLAP = "short-overlap"
    #: Lines of a log could not be read.
    #: Fix: Check the lines that the message names.
    SKIPPED_LINES = "skipped-lines"
    #: The mount has no byte count, so reads are all that the job read, cached or not.
    #: Fix: Do not take them as the storage's rate.
    UNCOUNTED_READS = "uncounted-reads"
    #: GPUs that show no work were left out.
    #: Fix: Check that they were not the job's.
    UNUSED_GPUS = "unused-gpus"

    # Acceptance tests and comparisons
    #: The figures of a compared run may not be the storage's.
    #: Fix: Follow that run's own warnings, and measure again.
    DOUBTFUL_RUN = "doubtful-run"
    #: A check's events were begun, but not all were finished.
    #: Fix: Repair the storage, and then use `--resume`.
    EVENTS_UNFINISHED = "events-unfinished"
    #: Two results have nothing in common to compare.
    #: Fix: Measure both with the same settings.
    NO_COMMON_POINTS = "no-common-points"
    #: Only one of the compared tests has this check.
    #: Fix: Give the check the same name in both specs.
    UNMATCHED_CHECK = "unmatched-check"

    # Sizing
    #: A figure is assumed, and the message says which.
    #: Fix: Give your own figure.
    ASSUMED = "assumed"
    #: The server's training rate, or the GPU's prefill rate, is assumed or estimated.
    #: Fix: Give `--server-rate` or `--demand-from`, or else `--prefill-rate`.
    ASSUMED_RATE = "assumed-rate"
    #: The number of servers is assumed.
    #: Fix: Give `--servers`.
    ASSUMED_SERVERS = "assumed-servers"
    #: A serving group's rate, or the length of its prompts, is assumed.
    #: Fix: Give `--tokens-per-s` or `--trace`.
    ASSUMED_TRAFFIC = "assumed-traffic"
    #: The array's write rate is assumed.
    #: Fix: Give its `write_gb_s` in a catalog file.
    ASSUMED_WRITES = "assumed-writes"
    #: The servers' caches cannot hold that part of the data.
    #: Fix: Lower `--cache-share`, unless each server keeps to a part of the data.
    CACHE_TOO_SMALL = "cache-too-small"
    #: Checkpoints cost much GPU time, and no storage can cure that.
    #: Fix: Give a longer `--checkpoint-every`.
    CHECKPOINT_LOSS = "checkpoint-loss"
    #: A server's part of an asynchronous checkpoint does not fit in its RAM.
    #: Fix: Spread it over more servers, or size for synchronous checkpoints.
    CHECKPOINT_MEMORY = "checkpoint-memory"
    #: A limit would break if the jobs' checkpoints coincided.
    #: Fix: Make sure that the jobs take turns.
    CHECKPOINTS_TOGETHER = "checkpoints-together"
    #: The build takes more than one cluster.
    #: Fix: Plan how to divide the data among them.
    CLUSTERS = "clusters"
    #: Servers need more until their caches are full.
    #: Fix: Accept a slower first epoch, or size without `--cache-share`.
    COLD_EPOCH = "cold-epoch"
    #: Larger drives would need fewer arrays.
    #: Fix: Give the `capacity_tb` that you are quoted in a catalog file.
    DRIVES = "drives"
    #: More than the usable capacity is written in a day.
    #: Fix: Ask the vendor whether the drives are rated for that.
    ENDURANCE = "endurance"
    #: Some shelves only even out the arrays.
    #: Fix: If the message names a build with no added shelf, compare their prices.
    EVEN_SHELVES = "even-shelves"
    #: fio's reads may have come from RAM.
    #: Fix: Run fio with `--direct=1 --output-format=json`, and without `group_reporting`.
    FIO_CACHE = "fio-cache"
    #: fio's reads were small, or mixed with writes.
    #: Fix: Run fio with large reads alone.
    FIO_PATTERN = "fio-pattern"
    #: No disk confirms fio's reads.
    #: Fix: Fill the files with `--rw=write` first, or measure with `bench`.
    FIO_UNCONFIRMED = "fio-unconfirmed"
    #: Vendors allow more bandwidth for this server than the workload needs.
    #: Fix: To allow as much, give it as `--demand`.
    GUIDANCE = "guidance"
    #: The KV cache does not reach the hit rate, or the bench lost hits.
    #: Fix: Give a larger `--kv-size`, or your own `--trace`.
    HIT_RATE = "hit-rate"
    #: The run that gave the supply measured the local disk, not an array.
    #: Fix: Measure on the array's mount.
    LOCAL_DISK = "local-disk"
    #: The training or prefill rate may be too low.
    #: Fix: Give `--server-rate` or `--demand-from`, or else `--prefill-rate`.
    LOW_RATE = "low-rate"
    #: The measured supply is taken as one array's.
    #: Fix: If several arrays served it, give one array's part as `--supply`.
    MEASURED_SUPPLY = "measured-supply"
    #: What the hosts' RAM could hold is taken off MLPerf Storage's result.
    #: Fix: Run it with five times as much data as RAM.
    MLPERF_CACHE = "mlperf-cache"
    #: The storage is over 90 % full.
    #: Fix: Count the space to keep free in `--dataset-size`.
    NEARLY_FULL = "nearly-full"
    #: A price is missing, so a total is left out.
    #: Fix: Give the price in a catalog file.
    NO_PRICE = "no-price"
    #: The message says how many nodes the supply is taken to come from.
    #: Fix: If that is wrong, give the supply as the message says.
    NODES = "nodes"
    #: An array could not be sized, and is left out.
    #: Fix: Give what the message says is missing.
    NOT_SIZED = "not-sized"
    #: The training rate was measured on another GPU.
    #: Fix: Measure on the server's own kind of GPU.
    OTHER_GPU = "other-gpu"
    #: A figure is missing, so a total has only the servers' power.
    #: Fix: Give the missing `power_w` in a catalog file.
    POWER_INCOMPLETE = "power-incomplete"
    #: A serving group's GPUs cannot hold its model, or cannot prefill its traffic.
    #: Fix: Give more servers, or your own `--prefill-rate`.
    SERVING_OVERLOAD = "serving-overload"
    #: An array may have too few ports for its shelves.
    #: Fix: Ask the vendor whether it needs a pair of storage switches, which are not counted.
    SHELF_PORTS = "shelf-ports"
    #: No shelves were added, since it is not known which fit.
    #: Fix: Give the array's `shelf` and `max_capacity_tb` in a catalog file.
    SHELVES = "shelves"
    #: On this build, loading a KV cache is slower than recomputing it.
    #: Fix: Give a faster array or a larger `--reserve`, or keep no cache with `--kv-size 0`.
    SLOW_KV_LOADS = "slow-kv-loads"
    #: The checkpoint that was given is under half the model's.
    #: Fix: Give `--checkpoint` the whole checkpoint's size divided by the servers, or the model's name.
    SMALL_CHECKPOINT = "small-checkpoint"
    #: The storage stalled during the run. The worst point's share of stalled time is taken off the supply.
    #: Fix: Find the cause, and measure again.
    STALLED = "stalled"
    #: A limit was not checked, since a figure for it is not known.
    #: Fix: Give the figure in a catalog file.
    UNCHECKED = "unchecked"
    #: The watch counted only reads from storage, so the job's demand may be higher.
    #: Fix: Watch a job whose data is not cached yet.
    UNCOUNTED_CACHE = "uncounted-cache"
    #: A figure is missing, so a total is left out.
    #: Fix: Give the figure in a catalog file.
    UNKNOWN = "unknown"
    #: Fewer arrays would do if the jobs took turns to write their checkpoints.
    #: Fix: If they do, give `--stagger-checkpoints`.
    UNSTAGGERED = "unstaggered"
    #: The build takes more than one volume.
    #: Fix: Plan how to divide the data among them.
    VOLUMES = "volumes"
    #: The run starved for a cause that bandwidth does not cure (`latency`, `cpu`, `writes` or `unknown`), so the job
    #: would starve on this build too.
    #: Fix: Cure the run's cause first.
    WOULD_STARVE = "would-starve"

    # Plans
    #: The feeds of racks that are already there are assumed.
    #: Fix: Give the racks' `feeds`.
    ASSUMED_PDUS = "assumed-pdus"
    #: An early phase buys arrays before their speed is needed.
    #: Fix: Nothing. The finished site needs them.
    EARLY_ARRAYS = "early-arrays"
    #: Fewer arrays than `size` gives cost less, with their switches, racks and cables.
    #: Fix: Nothing. The plan has the cheaper build.
    FEWER_ARRAYS = "fewer-arrays"
    #: The phases ended below the site's servers, so one was added.
    #: Fix: End `phases` with the site's number of servers.
    LAST_PHASE = "last-phase"
    #: An array could not be planned, and the message says why.
    #: Fix: Give what the message says is missing.
    NO_PLAN = "no-plan"
    #: A device lacks a price, so there is no total.
    #: Fix: Give the price in a catalog file.
    NO_TOTAL = "no-total"
    #: The message lists what the plan leaves out.
    #: Fix: Order those items separately.
    NOT_PLANNED = "not-planned"
    #: Each controller has one link, so a switch that fails takes a controller with it.
    #: Fix: Link each controller to both switches, if it can take more ports.
    ONE_LINK = "one-link"
    #: Everything stands in one rack.
    #: Fix: Use more racks if the site must survive the loss of one.
    ONE_RACK = "one-rack"
    #: A phase needs more storage to work by itself than `size` gives.
    #: Fix: Allow for it in that phase's budget.
    PHASE_STORAGE = "phase-storage"
    #: Some devices slow down or stop when a feed fails.
    #: Fix: Give the racks more `feeds`.
    POWER_FEEDS = "power-feeds"
    #: A device's links run below their speed on this switch, and the plan is sized for that.
    #: Fix: Try a faster `switch`.
    SLOWED_LINKS = "slowed-links"
    #: Some items have no price, and the total leaves them out.
    #: Fix: Give their prices in a catalog file, or under `[rack]`.
    UNPRICED = "unpriced"
