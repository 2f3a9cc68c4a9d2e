"""Video, through PyAV. A sample is a whole file, or a clip of it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from feedcheck.base.errors import InputError
from feedcheck.base.extras import VIDEO
from feedcheck.base.progress import Listener, Progress, ignore
from feedcheck.datasets import store
from feedcheck.datasets.declaration import Format
from feedcheck.datasets.model import Damage, Dataset, Sample, SampleOptions
from feedcheck.datasets.names import VIDEO_SUFFIXES

#: Sound and pictures come in the same boxes as MP4 does.
_OTHER_BRANDS = (b"M4A ", b"M4B ", b"heic", b"heix", b"mif1", b"avif", b"crx ", b"jxl ")
_MATROSKA = b"\x1a\x45\xdf\xa3"
#: Noise of this size comes to about 4 Mbit/s, as a small real video does.
_WIDTH, _HEIGHT, _FRAMES_A_SECOND = 192, 128, 30
#: Frames fill this fraction of a file, less room for the last of them. The index takes the rest.
_FILLED, _LAST_FRAME_BYTES, _BOX_HEADER_BYTES = 0.999, 20_000, 8


def _claims(path: str, head: bytes) -> bool:
    return not path.lower().endswith((".m4a", ".mka")) and (
        (head[4:8] == b"ftyp" and head[8:12] not in _OTHER_BRANDS)
        or head[4:8] in (b"moov", b"mdat", b"wide")
        or head.startswith(_MATROSKA)
        or (head[:4] == b"RIFF" and head[8:12] == b"AVI ")
    )


@contextmanager
def _container(file: BinaryIO, path: str) -> Iterator[Any]:
    import av

    try:
        with av.open(file, "r") as container:
            if not container.streams.video:
                raise Damage(path, "holds no video")
            # One of a loader's workers decodes on one core.
            container.streams.video[0].codec_context.thread_count = 1
            yield container
    except av.FFmpegError as error:
        raise Damage(path, f"holds no video that can be read ({error.strerror})") from None


def _clips_in(container: Any, clip_s: float) -> int:
    """A video that is shorter than a clip counts as one clip."""
    return max(1, int((container.duration or 0) / 1e6 / clip_s + 1e-3))


def _count(path: str, size: int, clip_s: float) -> int:
    with store.opened(path) as file, _container(file, path) as container:
        return _clips_in(container, clip_s)


def read_clip(file: BinaryIO, path: str, clip_s: float, position: float, decoding: bool) -> tuple[int, Any]:
    """Reads a clip from the keyframe before it. `position` says which, from 0 to 1.

    Gives the number of clips in the file, and with `decoding` the clip's last frame.
    """
    with _container(file, path) as container:
        stream, clips = container.streams.video[0], _clips_in(container, clip_s)
        start = (stream.start_time or 0) + int(int(position * clips) * clip_s / stream.time_base)
        container.seek(start, stream=stream)
        return clips, _last_frame(container, path, start + clip_s / stream.time_base, decoding)


def _last_frame(container: Any, path: str, end: float, decoding: bool, tell: Listener = ignore) -> Any:
    last = None
    for packet in container.demux(container.streams.video[0]):
        if packet.dts is not None and packet.dts >= end:
            break
        for frame in packet.decode() if decoding else ():
            last = frame
            tell(Progress("Verifying"))
    if not decoding:
        return None
    if last is None:
        raise Damage(path, "holds no frame that can be decoded")
    from av.video.reformatter import VideoReformatter

    # PyAV's shared converter has threads, for which a DataLoader's forked process would wait for ever.
    return VideoReformatter().reformat(last, format="rgb24").to_image()


def _decode_file(content: bytes, path: str) -> Any:
    with _container(io.BytesIO(content), path) as container:
        return _last_frame(container, path, float("inf"), decoding=True)


def _verify(path: str, tell: Listener) -> None:
    if not VIDEO.installed:
        return store.read_through(path, tell)
    with store.opened(path) as file, _container(file, path) as container:
        _last_frame(container, path, float("inf"), True, tell)


def _examine(dataset: Dataset, options: SampleOptions) -> Dataset:
    VIDEO.require_for("--clip-seconds")
    if dataset.is_remote:
        raise InputError("--clip-seconds needs the videos on a mount. Drop it, or name a folder.")
    return replace(dataset, clip_s=options.clip_s, reading={"clip_s": options.clip_s})


def _interpret(dataset: Dataset, options: SampleOptions) -> Dataset:
    if dataset.clip_s:
        return replace(dataset, sample_is=f"a clip of {dataset.clip_s:g} s, or all of a shorter video")
    return replace(dataset, sample_is=dataset.sample_is or "a whole video; --clip-seconds makes it a clip")


def _write(folder: Path, sample: Sample) -> Path:
    import av

    path, random, written = (folder / sample.name).with_suffix(".mp4"), np.random.default_rng(sample.seed), 0
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            "mpeg4", _FRAMES_A_SECOND, width=_WIDTH, height=_HEIGHT, gop_size=_FRAMES_A_SECOND
        )
        stream.codec_context.qmin = stream.codec_context.qmax = 6
        while not written or written < _FILLED * len(sample.jpeg) - _LAST_FRAME_BYTES:
            planes = random.integers(0, 256, (_HEIGHT * 3 // 2, _WIDTH), np.uint8)
            for packet in stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")):
                written += packet.size
                container.mux(packet)
        container.mux(stream.encode())
    # Players pass over a "free" box, so one makes up the exact size.
    if (room := len(sample.jpeg) - path.stat().st_size) >= _BOX_HEADER_BYTES:
        with path.open("ab") as file:
            file.write(room.to_bytes(4, "big") + b"free" + random.bytes(room - _BOX_HEADER_BYTES))
    return path


#: A whole file, or a clip. Only `native` and `torch` read clips, or decode.
FORMAT = Format(
    "video",
    suffixes=VIDEO_SUFFIXES,
    noun="a video",
    claims=_claims,
    interpret=_interpret,
    decode_file=_decode_file,
    codec=VIDEO,
    verify_file=_verify,
    divides=lambda options: bool(options.clip_s),
    examine=_examine,
    count=_count,
    most_counted=512,
    accesses=("random",),
    write_sample=_write,
    usual_sample_bytes=4_000_000,
    least_file_bytes=100_000,
)
