"""Six training jobs with real input pipelines, and their data. None of this uses feedcheck.

    python real_jobs.py write JOB FOLDER MEGABYTES
    python real_jobs.py train JOB FOLDER --rate 200 --seconds 10

A pause stands in for each step on the GPU. A job tells the stand-in NVML how busy that GPU was, if FAKE_NVIDIA is set,
and ends by printing its own samples/s. It stays cold only on a fresh mount, with far more data than it can read.
"""

import argparse
import io
import json
import os
import tarfile
import threading
import time
from collections import deque
from pathlib import Path

import numpy as np
from PIL import Image

PHOTO_BYTES, SHARDS, CLASSES, SIDE = 110_000, 16, 10, 64
#: The buffers fill and the threads start in this time, so it is not measured.
SETTLING_S = 2.0


def photos(count):
    """A few photos of unlike sizes take turns, since encoding is slow."""
    rng, few = np.random.default_rng(0), []
    for width in range(360, 520, 10):
        picture = Image.frombytes("RGB", (width, 330), rng.bytes(width * 330 * 3))
        picture.save(encoded := io.BytesIO(), "JPEG", quality=85)
        few.append(encoded.getvalue())
    return (few[at] for at in rng.integers(len(few), size=count))


def write_image_folder(folder, count):
    for number, photo in enumerate(photos(count)):
        (label := folder / f"class-{number % CLASSES}").mkdir(exist_ok=True)
        (label / f"{number:06}.jpg").write_bytes(photo)


def write_masks(folder, count):
    (folder / "images").mkdir(), (folder / "masks").mkdir()
    Image.frombytes("L", (110, 82), np.random.bytes(110 * 82)).save(mask := io.BytesIO(), "PNG")
    for number, photo in enumerate(photos(count)):
        (folder / f"images/{number:06}.jpg").write_bytes(photo)
        (folder / f"masks/{number:06}.png").write_bytes(mask.getvalue())


def write_arrow(folder, count):
    import pyarrow as pa

    batch = pa.record_batch({"image": list(photos(1000)), "label": range(1000)})
    with pa.ipc.new_stream(str(folder / "data.arrow"), batch.schema) as writer:
        for _ in range(max(1, count // 1000)):
            writer.write_batch(batch)


def write_tars(folder, count):
    for shard in range(SHARDS):
        with tarfile.open(folder / f"train-{shard:04}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for number, photo in enumerate(photos(count // SHARDS)):
                for suffix, content in (("jpg", photo), ("cls", b"3")):
                    member = tarfile.TarInfo(f"{shard:04}{number:06}.{suffix}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))


def write_tfrecords(folder, count):
    import tensorflow as tf

    for shard in range(SHARDS):
        with tf.io.TFRecordWriter(str(folder / f"train-{shard:04}.tfrecord")) as writer:
            for photo in photos(count // SHARDS):
                feature = {"image/encoded": tf.train.Feature(bytes_list=tf.train.BytesList(value=[photo]))}
                writer.write(tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString())


def pixels(picture):
    return np.array(picture.convert("RGB").resize((SIDE, SIDE), Image.NEAREST))


def data_loader(dataset, options, **more):
    from torch.utils.data import DataLoader

    return DataLoader(
        dataset, options.batch, num_workers=options.workers, multiprocessing_context=options.start, **more
    )


def image_folder(options):
    from torchvision.datasets import ImageFolder

    return data_loader(ImageFolder(options.folder, transform=pixels), options, shuffle=True)


class PhotosWithMasks:
    def __init__(self, folder):
        self.folder, self.names = folder, sorted(path.stem for path in (folder / "images").iterdir())

    def __len__(self):
        return len(self.names)

    def __getitem__(self, at):
        with Image.open(self.folder / f"images/{self.names[at]}.jpg") as photo:
            first = pixels(photo)
        with Image.open(self.folder / f"masks/{self.names[at]}.png") as mask:
            return first, pixels(mask)


def masks(options):
    return data_loader(PhotosWithMasks(options.folder), options, shuffle=True)


def decoded_rows(rows):
    return {"image": [pixels(Image.open(io.BytesIO(each))) for each in rows["image"]]}


def hugging_face(options):
    import datasets

    rows = datasets.Dataset.from_file(str(options.folder / "data.arrow"))
    return data_loader(rows.with_transform(decoded_rows), options, shuffle=True)


def web_dataset(options):
    import webdataset

    shards = sorted(map(str, options.folder.glob("*.tar")))
    samples = webdataset.WebDataset(shards, shardshuffle=SHARDS).decode("pil").to_tuple("jpg").map_tuple(pixels)
    return data_loader(samples, options)


def dali(options):
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=options.batch, num_threads=options.workers, device_id=None)
    def pipeline():
        encoded, _ = fn.readers.file(file_root=str(options.folder), shuffle_after_epoch=True)
        return fn.resize(fn.decoders.image(encoded, device="cpu"), size=(SIDE, SIDE))

    (built := pipeline()).build()
    return iter(built.run, None)


def tf_data(options):
    import tensorflow as tf

    def decoded(record):
        encoded = tf.io.parse_single_example(record, {"image/encoded": tf.io.FixedLenFeature([], tf.string)})
        return tf.image.resize(tf.io.decode_jpeg(encoded["image/encoded"], 3), (SIDE, SIDE))

    shards, workers = tf.data.Dataset.list_files(str(options.folder / "*.tfrecord")), options.workers
    records = shards.interleave(tf.data.TFRecordDataset, cycle_length=workers, num_parallel_calls=workers)
    return records.map(decoded, num_parallel_calls=workers).batch(options.batch).prefetch(2)


#: Each job's batches, and the writer of its data.
JOBS = {
    "image-folder": (image_folder, write_image_folder),
    "masks": (masks, write_masks),
    "hugging-face": (hugging_face, write_arrow),
    "webdataset": (web_dataset, write_tars),
    "dali": (dali, write_image_folder),
    "tf-data": (tf_data, write_tfrecords),
}


def write(job, folder, megabytes):
    folder.mkdir(parents=True, exist_ok=True)
    JOBS[job][1](folder, int(megabytes * 1e6 / PHOTO_BYTES))


def report_utilization(steps, gpu):
    """As NVML does, it gives the share of the last quarter of a second."""
    gauge = Path(os.environ["FAKE_NVIDIA"], gpu, "utilization")
    while True:
        now = time.monotonic()
        busy = sum(max(0, min(end, now) - max(start, now - 0.25)) for start, end in list(steps))
        gauge.with_name("next").write_text(str(min(100, round(400 * busy))))
        gauge.with_name("next").replace(gauge)
        time.sleep(0.05)


def train(options):
    steps, starts, batches = deque(maxlen=100), [], JOBS[options.job][0](options)
    if "FAKE_NVIDIA" in os.environ:
        threading.Thread(
            target=report_utilization, args=(steps, os.environ.get("LOCAL_RANK", "0")), daemon=True
        ).start()
    while not starts or starts[-1] - starts[0] < SETTLING_S + options.seconds:
        for _ in batches:
            # A GPU runs on while the next batch is fetched.
            now = time.monotonic()
            starts.append(max(now, steps[-1][1]) if steps else now)
            steps.append((starts[-1], starts[-1] + options.batch / options.rate))
            time.sleep(starts[-1] - now)
            if starts[-1] - starts[0] >= SETTLING_S + options.seconds:
                break
    steps.clear()
    steady = [each for each in starts if each >= starts[0] + SETTLING_S]
    # Workers deliver their batches together, so the slope of all the steps says more than the first and the last.
    samples_per_s = options.batch / np.polyfit(range(len(steady)), steady, 1)[0]
    print(json.dumps({"samples_per_s": samples_per_s, "utilization": samples_per_s / options.rate}), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("action", choices=["write", "train"])
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("megabytes", type=float, nargs="?")
    for name, default in {"workers": 4, "batch": 8, "rate": 200.0, "seconds": 10.0, "start": "fork"}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    given = parser.parse_args()
    write(given.job, given.folder, given.megabytes) if given.action == "write" else train(given)
