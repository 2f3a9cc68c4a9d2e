"""The digest of an acceptance test. It shows that something has changed, but not who made either version.

It is the SHA-256 of `acceptance.json` without the digest itself, and that file holds the SHA-256 of each run's files.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feedcheck.acceptance.record import Acceptance, Verification
from feedcheck.base.errors import from_os_error
from feedcheck.runs.folder import ACCEPTANCE, GPUS, SIGN_OFF, SUMMARY, TIMELINE
from feedcheck.runs.opening import read_document, validated

_SEAL = re.compile(rb"(.*)<!-- seal (\w{64}) -->\s*", re.DOTALL)


def _digest_of(document: Mapping[str, Any]) -> str:
    """Hashes the document as it is stored, so that keys which a later release adds change nothing.

    The document in turn holds the SHA-256 of each run's summary and time series. A check's own page is not covered.
    """
    rest = {key: value for key, value in document.items() if key != "digest"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def with_digest(acceptance: Acceptance) -> Acceptance:
    return acceptance.changed(digest=_digest_of(json.loads(acceptance.model_dump_json())))


def file_digests(run_folder: Path) -> dict[str, str]:
    paths = (run_folder / name for name in (SUMMARY, TIMELINE, GPUS))
    return {path.name: hashlib.sha256(_bytes_of(path)).hexdigest() for path in paths if os.path.isfile(path)}


def _bytes_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise from_os_error(error) from None


def sealed(page: str, digest: str | None) -> str:
    """The page shows the digest, so the digest cannot cover it. A last line ties the page to it instead."""
    return f"{page}<!-- seal {_seal_of(page.encode(), digest)} -->\n"


def _seal_of(page: bytes, digest: str | None) -> str:
    return hashlib.sha256(f"{digest}".encode() + page).hexdigest()


def verification_of(folder: Path, with_page: bool = True) -> Verification:
    document = read_document(folder / ACCEPTANCE)
    acceptance = validated(Acceptance, document, folder / ACCEPTANCE)
    # Only release 0.1.0 wrote no digest, and it wrote no time of saving either.
    if acceptance.digest is None and acceptance.saved_at is None:
        return Verification(folder=str(folder), unchanged=None, digest=None)
    changed = [] if _digest_of(document) == acceptance.digest else [ACCEPTANCE]
    for check in (check for check in acceptance.checks if check.run):
        now = file_digests(folder / str(check.run))
        changed += [f"{check.run}/{name}" for name, digest in check.files.items() if now.get(name) != digest]
    if with_page and (folder / SIGN_OFF).is_file():
        seal = _SEAL.fullmatch(_bytes_of(folder / SIGN_OFF))
        if not seal or seal[2].decode() != _seal_of(seal[1], acceptance.digest):
            changed.append(SIGN_OFF)
    return Verification(folder=str(folder), unchanged=not changed, digest=acceptance.digest, changed_files=changed)
