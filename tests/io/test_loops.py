"""The compiled loops, against the same calls made from Python."""

import errno
import os
import shutil

import psutil
import pytest

from feedcheck.datasets.file_list import FileList, packed_paths
from feedcheck.io import loops
from feedcheck.io.loops import FileEnd
from feedcheck.storage.cache import settle
from feedcheck.storage.pages import small_pages

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="The loops need a C compiler.")
ROOM = 16384


@pytest.fixture(autouse=True)
def long_time_slices(monkeypatch):
    monkeypatch.setattr(loops, "TIME_SLICE_S", 100)


def read(files, flags=os.O_RDONLY, evict=False, places=None):
    paths = packed_paths(files, places or range(len(files)))
    return loops.read_files(paths, flags, memoryview(small_pages(ROOM)), evict=evict, marks=b"\xff\xd8\xff\xd9")


def test_a_library_that_lacks_a_declared_function_is_not_used(monkeypatch, tmp_path):
    assert loops.are_built.__wrapped__()
    (tmp_path / "loops.h").write_text("struct queue *added_since(int fd);")
    monkeypatch.setattr(loops, "__file__", str(tmp_path / "loops.py"))
    assert not loops.are_built.__wrapped__()


def written(folder, contents):
    folder.mkdir(exist_ok=True)
    for number, content in enumerate(contents):
        (folder / str(number)).write_bytes(content)
    return [str(folder / str(number)) for number in range(len(contents))]


def test_an_install_with_a_compiler_has_the_loops():
    assert loops.are_built(), "Install feedcheck again, now that there is a C compiler."


@pytest.mark.parametrize("flags", [os.O_RDONLY, os.O_RDONLY | os.O_DIRECT])
def test_files_of_any_size_are_read_whole_and_none_is_left_open(disk, flags):
    sizes = [1, 4095, 4096, 4097, ROOM - 1, ROOM, ROOM + 1, 3 * ROOM + 5]
    files, open_before = written(disk / "any-size", [b"x" * size for size in sizes]), os.listdir("/proc/self/fd")
    found = read(files, flags)
    assert (found.sizes, found.problem) == (sizes, None) and min(found.seconds) > 0
    assert len(os.listdir("/proc/self/fd")) == len(open_before)


def test_a_part_of_a_shuffled_list_names_the_same_files_as_in_python(tmp_path):
    names, folders = [b"%d\xff.bin" % number for number in range(30)], [tmp_path / each for each in ("a", "é b", "c")]
    for at, folder in enumerate(folders):
        folder.mkdir()
        for number, name in enumerate(names):
            (folder / os.fsdecode(name)).write_bytes(bytes(1 + 100 * at + number))
    files = FileList.shuffled([(str(folder), b"\0".join(names) + b"\0") for folder in folders])[10:]
    assert read(files, places=range(5, 70)).sizes == [os.path.getsize(path) for path in files[5:70]]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", FileEnd.EARLY),
        (b"\xff\xd8" + bytes(100), FileEnd.UNUSUAL),
        (b"\xff\xd8\xff\xd9" + bytes(5000), FileEnd.UNUSUAL),
        (b"\xff\xd8" + bytes(ROOM - 4) + b"\xff\xd9" + bytes(ROOM - 2), FileEnd.UNUSUAL),
        (b"\xff\xd8" + bytes(2 * ROOM) + b"\xff\xd9", None),
        (b"\xff\xd8\xff\xd9 and a short trailer", FileEnd.UNUSUAL),
        (b"\x89PNG under a JPEG's name", None),
    ],
    ids=range(7),
)
def test_the_loop_stops_at_a_file_that_may_be_damaged(tmp_path, content, problem):
    found = read(written(tmp_path, [b"first", content, b"last"]))
    assert (found.sizes, found.problem) == ([5] if problem else [5, len(content), 4], problem)


@pytest.mark.parametrize(
    ("name", "number"), [("gone", errno.ENOENT), ("", errno.EISDIR), ("x/" * 3000, errno.ENAMETOOLONG)], ids=range(3)
)
def test_the_systems_error_comes_back(tmp_path, name, number):
    found = read([*written(tmp_path, [b"first"]), f"{tmp_path}/{name}"])
    assert (found.sizes, found.problem.errno) == ([5], number)


def test_evicting_makes_a_cached_file_come_from_the_disk(disk):
    (path,) = written(disk / "evicted", [os.urandom(ROOM)])

    def fetched(evict):
        before = psutil.Process().io_counters().read_bytes
        read([path], evict=evict)
        return psutil.Process().io_counters().read_bytes - before

    with open(path, "rb") as file:
        settle(file.fileno())
    assert fetched(evict=True) >= ROOM > fetched(evict=False)


@pytest.mark.parametrize("operation", loops.VISITS)
@pytest.mark.parametrize("slice_s", [1e-9, 100])
def test_every_name_is_visited_once_and_a_missing_one_raises(tmp_path, monkeypatch, operation, slice_s):
    monkeypatch.setattr(loops, "TIME_SLICE_S", slice_s)
    names = [os.path.basename(path) for path in written(tmp_path, [b""] * 600)]
    folder = os.open(tmp_path, os.O_PATH)
    assert sum(loops.visit_names(operation, folder, iter(names))) == 600
    with pytest.raises(FileNotFoundError):
        list(loops.visit_names(operation, folder, iter([*names, "gone"])))
    os.close(folder)
