"""Files behind an fsspec URL. What is transient is tried again here and nowhere else, so that it can be counted."""

import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from feedcheck.base.errors import Fault, InputError
from feedcheck.base.paths import is_pattern

T = TypeVar("T")

_TRIES, _FIRST_WAIT_S = 6, 0.1
_S3 = {"retries": {"total_max_attempts": 1}, "max_pool_connections": 256}


class Traffic:
    """This process's running totals."""

    lock = threading.Lock()
    bytes = retries = 0


#: From listings, which give them for nothing.
sizes: dict[str, int] = {}


@cache
def _filesystem(protocol: str) -> Any:
    import fsspec

    if "::" in protocol:
        raise InputError(f"{protocol}://: a chained URL may be served from a cache. Name the storage itself.")
    try:
        filesystem = fsspec.filesystem(protocol, **{"config_kwargs": _S3} if protocol.startswith("s3") else {})
    except ImportError as error:
        fix = "Run pip install 'feedcheck[s3]'" if protocol.startswith("s3") else str(error).rstrip(".")
        raise InputError(f"{protocol}:// needs a package that is not installed. {fix}.") from None
    except (ValueError, TypeError):
        raise InputError(
            f"{protocol}:// is not a kind of URL that can be opened. Try one like s3://bucket/data."
        ) from None
    filesystem.retries = 1
    return filesystem


def _patiently(url: str, call: Callable[[Any], T]) -> T:
    filesystem, failures = _filesystem(url.partition("://")[0].lower()), 0
    while True:
        try:
            return call(filesystem)
        except (FileNotFoundError, PermissionError) as error:
            raise type(error)(
                error.errno, "Not found" if isinstance(error, FileNotFoundError) else "Access denied", url
            ) from None
        except Exception as error:
            if "Credentials" in type(error).__name__:
                raise InputError(
                    f"{url}: no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or FSSPEC_S3_ANON=true."
                ) from None
            if (failures := failures + 1) == _TRIES or isinstance(error, ValueError | NotImplementedError):
                said = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
                raise Fault(
                    f"{url}: failed after {failures} tries ({said}). Check the server and the network."
                ) from None
        with Traffic.lock:
            Traffic.retries += 1
        time.sleep(_FIRST_WAIT_S * 2 ** (failures - 1))


def find(url: str) -> list[str]:
    """The files at or under a URL, or those that it matches."""

    def listed(filesystem: Any) -> dict[str, int]:
        if is_pattern(url):
            found = filesystem.glob(url, detail=True)
        elif (info := filesystem.info(url))["type"] == "file":
            return {url: info["size"]}
        else:
            found = filesystem.find(url, detail=True)
        files = ((name, info) for name, info in found.items() if info["type"] == "file" and not name.endswith("/"))
        return {filesystem.unstrip_protocol(name): info["size"] for name, info in files}

    found = _patiently(url, listed)
    sizes.update({name: size for name, size in found.items() if size is not None})
    return list(found)


def size_of(url: str) -> int:
    return sizes[url] if url in sizes else int(_patiently(url, lambda filesystem: filesystem.size(url)))


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    content: bytes = _patiently(url, lambda filesystem: filesystem.cat_file(url, start=start, end=end))
    if start is not None and end is not None and len(content) > end - start:
        raise InputError(f"{url}: the server ignores range requests. Serve the data from one that honours them.")
    with Traffic.lock:
        Traffic.bytes += len(content)
    return content
