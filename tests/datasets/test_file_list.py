import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from feedcheck.base.progress import ignore
from feedcheck.datasets.file_list import FileList, shared, take, take_with_rest
from feedcheck.datasets.sizes import sizes_of
from feedcheck.runtime.mpi.orders import pack, unpack


def listed(folders, names):
    blob = b"".join(b"%d\xff.jpg\0" % number for number in range(names))
    return FileList.shuffled([(folder, blob) for folder in folders])


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[::-1], lambda x: x[5:9], lambda x: take(x, [7, 3])])
def test_a_shared_list_reaches_another_process_whole_without_being_sent(part):
    plain = listed(["/a", "/b"], 30_000)
    sent = pickle.dumps(part(shared(plain)))
    code = "import pickle, sys; files = pickle.load(sys.stdin.buffer); print(ascii([len(files), files[0], files[-1]]))"
    said = subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True, check=True).stdout
    assert said.decode().strip() == ascii([len(part(plain)), part(plain)[0], part(plain)[-1]])
    assert len(pickle.dumps(shared(plain))) < 1000
    for_another_host = pack(1, part(shared(plain)))
    assert b"/proc/" not in for_another_host and list(unpack(for_another_host)[1]) == list(part(plain))


@pytest.mark.parametrize("held", [lambda files: files, shared, list])
def test_leaving_out_some_of_the_first_files_keeps_all_the_later_ones_in_order(held):
    files = listed(["/a", "/b"], 30_000)
    assert list(take_with_rest(held(files), [0, 2], 4)) == [files[0], files[2], *files[4:]]


def test_sizes_counted_folder_by_folder_are_those_counted_one_by_one():
    files, real = listed(["a", "b"], 2100), Path(os.fsdecode(b"a/1\xff.jpg"))
    for folder in "ab":
        os.mkdir(folder)
    for number, path in enumerate(sorted(files)):
        Path(path).write_bytes(b"x" * (number % 97))
    for path in files[:3]:
        os.unlink(path)
    os.link(real, files[0])
    os.symlink(real.absolute(), files[1])
    damaged, damaged_too = [], []
    quick, plain = sizes_of(files, damaged, ignore), sizes_of(list(files), damaged_too, ignore)
    assert quick.bytes.sum() == sum(os.stat(files[at]).st_size for at in quick.positions.tolist())
    assert (quick.positions.tolist(), quick.repeats, quick.missing) == (plain.positions.tolist(), 2, 1)
    assert sorted(map(str, damaged)) == sorted(map(str, damaged_too))
