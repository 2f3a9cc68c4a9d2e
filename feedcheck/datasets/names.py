"""What a file's name suggests. Its content has the last word."""

import re

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp"})
VIDEO_SUFFIXES = frozenset({".mp4", ".m4v", ".mkv", ".avi", ".webm", ".mov"})
#: Sound, scans and shapes. A file of these is plainly one sample.
MEDIA_SUFFIXES = frozenset(
    ".wav .flac .mp3 .ogg .opus .m4a .aac .sph .gif .tif .tiff .jp2 .jxl .avif .heic .exr .ppm .pgm .dcm .nii .mha "  # noqa: SIM905
    ".nrrd .fits .ply .pcd .las .laz .glb .stl .mpg .mpeg .flv .wmv".split()
)
#: Arrays and tensors. Many such files are one sample each, but a few may be a whole dataset.
ARRAY_SUFFIXES = frozenset({".npz", ".npy", ".pt", ".pth", ".mat"})
#: These are never folders, and come in millions.
LOOSE_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | MEDIA_SUFFIXES | {".npz", ".npy"}
COMPRESSED_SUFFIXES = (".gz", ".zst", ".zstd", ".xz", ".bz2")
LIST_SUFFIXES = (".txt", ".lst", ".list")
#: Notes, labels, indexes, checksums, downloads and code.
STRAY_SUFFIXES = frozenset(
    ".txt .md .rst .pdf .doc .docx .html .csv .tsv .xls .xlsx .json .xml .yaml .yml .toml .ini .lst .list .log "  # noqa: SIM905
    ".idx .index .md5 .sha1 .sha256 .sha512 .crc .sig .zip .7z .rar .xz .zst .bz2 .part .tmp .lock "
    ".bak .old .py .pyc .sh .db".split()
)
#: Words that mark a file as a further part of a sample, and not its main one.
ROLE = re.compile(
    r"(?<!with.)(?<!without.)(?<!no.)masks?|labels?|annot[a-z]*|segm[a-z]*|gtfine|gtcoarse|ground.?truth|depths?|"
    r"disparity|trimaps?|panoptic|conditioning|image_3|(?<=_)normal(?=\.)|"
    r"(?<![a-z])(seg|gt|lr|ann|targets?|outputs?|sharp|right|noisy|flow|normals|matte|alpha)(?![a-z])",
    re.IGNORECASE,
)


def suffix_of(name: str) -> str:
    """In lower case. A number, as in `train.tfrecord-00001`, is no part of it."""
    _, dot, suffix = name.rpartition(".")
    return "." + suffix.lower() if dot and suffix.isalnum() and not suffix.isdecimal() else ""


def family_of(path: str) -> str:
    """Shards of one set differ only in their numbers."""
    return re.sub(r"\d+", "#", path.rpartition("/")[2])
