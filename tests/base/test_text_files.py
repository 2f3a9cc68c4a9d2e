from pathlib import Path

import pytest

from feedcheck.base.text_files import read_text

WESTERN = ["Zürich", "São Paulo", "€ 5 \u2013 “Row 7”", "ÉÈÀÇ", "µ°±²", "Hall\xa0B", "•…†", "àéîõü äöü ß", "plain"]
OTHER = ["東京", "Москва", "数据中心 A", "מרכז", "Łódź", "🙂", "a\u200bb"]
FILES = [
    'name = "{}"\n',
    'name="{}"',
    "{}.jpg\n",
    '# coding: latin-1\nname = "{}"\n',
    "a/b.jpg 1\n" * 900 + "c/{}.jpg\n",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_names_come_back_as_they_were_typed_however_short_the_file(encoding):
    for name in WESTERN if encoding == "cp1252" else WESTERN + OTHER:
        # The blank changes the file's length from odd to even, which makes it valid UTF-16 too.
        for text in (blank + file.format(name) for file in FILES for blank in ("", " ")):
            Path("file").write_bytes(text.encode(encoding))
            assert read_text(Path("file")) == text


def test_an_empty_file_is_empty_text():
    Path("file").touch()
    assert read_text(Path("file")) == ""


@pytest.mark.parametrize("blank", ["", " "])
def test_a_comment_in_another_encoding_does_not_keep_a_file_from_opening(blank):
    Path("file").write_bytes(f"# 東京、大阪{blank}\nservers = 4\n".encode("shift_jis"))
    assert read_text(Path("file")).endswith("\nservers = 4\n")
