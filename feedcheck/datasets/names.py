"""What a file's name suggests. Its content has the last word."""

import re

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp"})
#: These are never folders, and come in millions.
LOOSE_SUFFIXES = IMAGE_SUFFIXES | {
    ".npz",
    ".npy",
    ".mp4",
    ".mkv",
    ".avi",
    ".webm",
    ".mov",
    ".wav",
    ".flac",
    ".mp3",
    ".ogg",
}
LIST_SUFFIXES = (".txt", ".lst", ".list")
#: Notes, labels, indexes, checksums, downloads and code.
STRAY_SUFFIXES = frozenset(
    ".txt .md .rst .pdf .doc .docx .html .csv .tsv .xls .xlsx .json .jsonl .xml .yaml .yml .toml .ini .lst .list .log "  # noqa: SIM905
    ".idx .index .md5 .sha1 .sha256 .sha512 .crc .sig .zip .7z .rar .xz .zst .bz2 .part .tmp .lock "
    ".bak .old .py .pyc .sh .db".split()
)


def suffix_of(name: str) -> str:
    """In lower case. A number, as in `train.tfrecord-00001`, is no part of it."""
    _, dot, suffix = name.rpartition(".")
    return "." + suffix.lower() if dot and suffix.isalnum() and not suffix.isdecimal() else ""


def family_of(path: str) -> str:
    """Shards of one set differ only in their numbers."""
    return re.sub(r"\d+", "#", path.rpartition("/")[2])
