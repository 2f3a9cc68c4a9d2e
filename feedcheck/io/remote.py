"""Files behind an fsspec URL. What is transient is tried again here and nowhere else, so that it can be counted.

A URL's query or login may be a secret. So `find` names each file without them, and only a request gets them back.
"""

import os
import threading
import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

from feedcheck.base.errors import Fault, InputError, one_line
from feedcheck.base.extras import install_line
from feedcheck.base.paths import is_pattern
from feedcheck.base.secrets import shareable_url

T = TypeVar("T")

_TRIES, _FIRST_WAIT_S = 6, 0.1
_S3_POOL, _S3_ONE_TRY = {"max_pool_connections": 256}, {"retries": {"total_max_attempts": 1}}


class Traffic:
    """This process's running totals."""

    lock = threading.Lock()
    bytes = retries = 0


#: The size of each file that has been listed, which saves a request for it later.
sizes: dict[str, int] = {}
#: What this process requests in place of a file's name, where the two differ.
_signed_urls: dict[str, str] = {}


def use_signed_urls(signed_urls: Mapping[str, str]) -> None:
    """A process that did not list a dataset calls this with `Dataset.signed_urls`, before it reads any file."""
    _signed_urls.update(signed_urls)


def s3_connection_settings() -> dict[str, Any]:
    """A large pool of connections, with the user's own settings for fsspec on top."""
    import fsspec

    return {**_S3_POOL, **fsspec.config.conf.get("s3", {}).get("config_kwargs", {})}


def _root_of(url: str) -> str:
    """Like sftp://host:22, or s3://bucket."""
    return "/".join(url.split("/")[:3])


@cache
def _filesystem(root: str, thread: int | None = None) -> Any:
    """It follows the user's settings for fsspec. Without `thread`, it gives None for one that threads cannot share."""
    import fsspec

    protocol, _, host = root.partition("://")
    if "::" in (protocol := protocol.lower()):
        raise InputError(f"{protocol}://: a chained URL may be served from a cache. Name the storage itself.")
    try:
        kind = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        fix = f"Run {install_line('s3')}" if protocol.startswith("s3") else str(error).rstrip(".")
        raise InputError(f"{protocol}:// needs a package that is not installed. {fix}.") from None
    except ValueError:
        raise InputError(
            f"{protocol}:// is not a kind of URL that can be opened. Try one like s3://bucket/data."
        ) from None
    if thread is None and not kind.async_impl:
        return None
    options = {}
    if protocol.startswith("s3"):
        # With more than one request at a time, s3fs first asks for an object's size, which we know already.
        options = {"config_kwargs": s3_connection_settings() | _S3_ONE_TRY, "max_concurrency": 1}
    try:
        filesystem, _ = fsspec.core.url_to_fs(f"{protocol}://{host}/", **options)
    except TypeError as error:
        raise InputError(f"{root}: cannot be opened ({error}). Check the URL, and your settings for fsspec.") from None
    filesystem.retries = 1
    return filesystem


def with_retries(url: str, call: Callable[[Any], T]) -> T:
    root, failures = _root_of(url), 0
    while True:
        try:
            # One that is not asynchronous, such as FTP's, has a single connection, which threads cannot share.
            return call(_filesystem(root) or _filesystem(root, threading.get_ident()))
        except InputError:
            raise
        except (FileNotFoundError, PermissionError) as error:
            raise type(error)(
                error.errno,
                "Not found" if isinstance(error, FileNotFoundError) else "Access denied",
                shareable_url(url),
            ) from None
        except Exception as error:
            if "Credentials" in type(error).__name__:
                raise InputError(
                    f"{url}: no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or FSSPEC_S3_ANON=true."
                ) from None
            if (failures := failures + 1) == _TRIES or isinstance(error, ValueError | NotImplementedError):
                said = one_line(error, 200) or type(error).__name__
                raise Fault(
                    f"{url}: failed after {failures} tries ({said}). Check the server and the network."
                ) from None
        with Traffic.lock:
            Traffic.retries += 1
        time.sleep(_FIRST_WAIT_S * 2 ** (failures - 1))


def find(url: str, signed_urls: dict[str, str]) -> list[str]:
    """Names the files at or under a URL, or those that it matches.

    `signed_urls` is shared by all of a dataset's places. It gains the whole URL of each file whose name lacks a part.
    """

    def listed(filesystem: Any) -> dict[str, int]:
        if is_pattern(url):
            found = filesystem.glob(url, detail=True)
        elif (info := filesystem.info(url))["type"] == "file":
            return {url: info["size"]}
        else:
            found = filesystem.find(url, detail=True)
        files = ((name, info) for name, info in found.items() if info["type"] == "file" and not name.endswith("/"))
        # Where a host is no part of the path, as it is with a bucket, the names come without it.
        hosted = filesystem.unstrip_protocol
        return {_root_of(url) + name if name[0] == "/" else hosted(name): info["size"] for name, info in files}

    names = []
    for whole, size in with_retries(url, listed).items():
        names.append(name := _name_of(whole, signed_urls))
        if name == whole:
            _signed_urls.pop(name, None)
        else:
            _signed_urls[name] = signed_urls[name] = whole
        if size is not None:
            sizes[name] = size
    return names


def _name_of(url: str, signed_urls: Mapping[str, str]) -> str:
    """Files that only their queries tell apart, as in download?id=7, get a number after their names."""
    if (name := shareable_url(url)) == url or signed_urls.get(name, url) == url:
        return name
    folder, _, last = name.rpartition("/")
    stem, suffix = os.path.splitext(last)
    return f"{folder}/{stem}~{len(signed_urls)}{suffix}"


def size_of(url: str) -> int:
    if url in sizes:
        return sizes[url]
    whole = _signed_urls.get(url, url)
    return int(with_retries(whole, lambda filesystem: filesystem.size(whole)))


def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    whole = _signed_urls.get(url, url)
    content: bytes = with_retries(whole, lambda filesystem: filesystem.cat_file(whole, start=start, end=end))
    if start is not None and end is not None and len(content) > end - start:
        raise InputError(f"{url}: the server ignores range requests. Serve the data from one that honours them.")
    with Traffic.lock:
        Traffic.bytes += len(content)
    return content
