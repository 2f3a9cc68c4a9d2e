"""Finding and generating datasets. A format is one module and one line in `formats.FORMAT_NAMES`.

`find.py` chooses a format, and then looks for a heavier reading of the layout. `path_tables.py` follows rows to the
files that they name, `loose.py` looks for pairs, frames and cached copies, and `parallel_shards.py` joins sets of
shards. A format helps with its `rows`, `spread_rows` and `outline`. A reading that cannot be settled becomes the
dataset's `UnknownSample`, with its fix.

A recorded job has a `FileKind` for each kind of file that it reads. `recorded.py` matches any data's files to those,
and `file_sets.py` plans such files for `generate`.

The list of a dataset's files is a few arrays, which one worker makes and the others on its host map (`file_list.py`). A
remote file's name has no query: `Dataset.signed_urls` has the whole URLs.
"""
