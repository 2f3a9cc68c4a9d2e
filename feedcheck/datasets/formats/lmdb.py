"""LMDB, through its own library. An entry is a sample, and its loader maps the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from feedcheck.base.extras import LMDB
from feedcheck.base.progress import Listener, Progress
from feedcheck.datasets import store
from feedcheck.datasets.declaration import Format, Outline
from feedcheck.datasets.model import Damage, Dataset, SampleOptions

#: It follows the first page's header.
_MAGIC, _MAGIC_AT = (0xBEEFC0DE).to_bytes(4, "little"), 16
#: Entries with these keys describe the others.
_DESCRIPTIVE = (b"__len__", b"__keys__", b"length", b"keys", b"num_samples")
#: A smaller file is mostly the pages that every database has.
_LEAST_JUDGED_BYTES = 1 << 20
_OUTLINED_KEYS = 64


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import lmdb

    with store.opened(path) as file:
        size = file.seek(0, 2)
    try:
        # Without a lock, nothing is written beside the data.
        with lmdb.open(path, subdir=False, readonly=True, lock=False, readahead=False, create=False) as environment:
            # Touching a page beyond the end of the file would kill the process.
            if _used_by(environment) > size:
                raise Damage(path, "is cut short")
            yield environment
    except lmdb.Error as error:
        raise Damage(path, f"is not valid LMDB ({str(error).removeprefix(path).strip(': .')})") from None


def _used_by(environment: Any) -> int:
    return int((environment.info()["last_pgno"] + 1) * environment.stat()["psize"])


def _used_bytes(path: str) -> int:
    with _opened(path) as environment:
        return _used_by(environment)


def _count(path: str, size: int) -> int:
    with _opened(path) as environment, environment.begin() as transaction:
        # Datasets for text recognition have two entries for each sample, and state their number.
        if (stated := transaction.get(b"num-samples") or b"").isdigit():
            return int(stated)
        cursor = transaction.cursor()
        return int(environment.stat()["entries"]) - sum(map(cursor.set_key, _DESCRIPTIVE))


def _outline(dataset: Dataset, path: str, size: int) -> Outline:
    with _opened(path) as environment, environment.begin() as transaction:
        keys = islice(transaction.cursor().iternext(values=False), _OUTLINED_KEYS)
        is_labelled = transaction.get(b"num-samples") is not None
        return Outline(keys=frozenset(key.decode(errors="replace") for key in keys), has_labels=is_labelled)


def _interpret(dataset: Dataset, options: SampleOptions) -> Dataset:
    with _opened(dataset.files[0]) as environment:
        stat, used = environment.stat(), _used_by(environment)
    pages = stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"]
    if used > _LEAST_JUDGED_BYTES and pages * stat["psize"] < used / 10:
        reason = f"Most of {dataset.files[0]} is named databases or free pages, not its own entries"
        return dataset.with_unknown_sample(reason)
    return dataset


def _verify(path: str, tell: Listener) -> None:
    with _opened(path) as environment, environment.begin() as transaction:
        for _ in transaction.cursor():
            tell(Progress("Verifying"))


#: An entry.
FORMAT = Format(
    "lmdb",
    lambda head: head[_MAGIC_AT : _MAGIC_AT + 4] == _MAGIC,
    extra=LMDB,
    local_only=True,
    interpret=_interpret,
    verify_file=_verify,
    outline=_outline,
    count=_count,
    used_bytes=_used_bytes,
    accesses=("mmap", "random", "stream"),
)
