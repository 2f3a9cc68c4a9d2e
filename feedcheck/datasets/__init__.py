"""Finding and generating datasets. A format is one module and one line in `formats.FORMAT_NAMES`."""
