"""Which of the user's variables the hosts get. MPI's links are not encrypted, so a login goes only if it is needed."""

import os
import re
from collections.abc import Iterable, Mapping

_MORE_VARIABLES = "FEEDCHECK_FORWARD"
#: What readers and their libraries take from the environment, unless the name suggests a secret.
_SETTINGS = re.compile(
    r"(HF|CUDA|CUFILE|DALI|NCCL|TF|KERAS|TORCH|PYTORCH|JAX|XLA|OMP|HDF5|FEEDCHECK)_.*"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NO_GCE_CHECK|AWS_EC2_METADATA_DISABLED"
)
_SECRET = re.compile(r"(?<![A-Z])(TOKEN|KEY|SECRET|PASSWORD)(?![A-Z])")
#: A proxy's address may hold a password.
_PROXIES = r"(?i:(https?|no|all)_proxy)"
#: The schemes of each object store's URLs, and how the names of its variables begin.
_STORES = {
    ("s3", "s3a"): ("AWS", "S3"),
    ("gs", "gcs"): ("GOOGLE", "GCSFS"),
    ("az", "abfs", "abfss", "adl"): ("AZURE",),
    ("hf",): ("HF",),
}


def variables_for_readers(variables: Mapping[str, str]) -> dict[str, str]:
    """Picks the variables that every test gets: the libraries' settings, and any that the user names."""
    named = variables.get(_MORE_VARIABLES, "").replace(",", " ").split()
    return {
        name: value
        for name, value in variables.items()
        if name in named or (_SETTINGS.fullmatch(name) and not _SECRET.search(name))
    }


def variables_for_urls(variables: Mapping[str, str], paths: Iterable[str]) -> dict[str, str]:
    """Picks the variables that are needed to reach any of these paths that are URLs."""
    schemes = {scheme for path in paths if "://" in path for scheme in path.partition("://")[0].lower().split("::")}
    if not schemes:
        return {}
    stores = {aliases: prefixes for aliases, prefixes in _STORES.items() if schemes.intersection(aliases)}
    prefixes = [prefix for own in stores.values() for prefix in own]
    prefixes += [f"FSSPEC_{re.escape(scheme.upper())}" for scheme in schemes.union(*stores)]
    wanted = re.compile(rf"({'|'.join(prefixes)})(_.*)?|FSSPEC_CONFIG_DIR|{_PROXIES}")
    return {name: value for name, value in variables.items() if wanted.fullmatch(name)}


def set_variables(variables: Mapping[str, str]) -> None:
    """In a follower, whose later workers inherit them. They come in a message, and so are on no command line."""
    os.environ.update(variables)
