"""What must hold on every host of an experiment."""

from collections import Counter
from collections.abc import Iterable, Sequence

from feedcheck.analysis.host_differences import differences_in_words
from feedcheck.base.errors import InputError
from feedcheck.base.host_names import fold_names
from feedcheck.base.progress import Progress
from feedcheck.runs.environment_record import Host, Machine, Mount
from feedcheck.runtime.session import Session
from feedcheck.storage.proof import NoProof, Proof


def weakest_proof(proofs: Iterable[Proof]) -> Proof:
    """Takes each host's proof of cold reads, and gives the one that all hosts can meet."""
    return max(proofs, key=lambda proof: (bool(proof.obstacle), proof.probed), default=NoProof())


def require_one_kind_of_mount(names: Sequence[str], mounts: Sequence[Mount], subject: str) -> None:
    """Takes each host's name and mount, and names the hosts that are unlike most."""
    [(kind, _)] = Counter(mount.kind for mount in mounts).most_common(1)
    if odd := {name: mount for name, mount in zip(names, mounts, strict=True) if mount.kind != kind}:
        usual = {name: mount for name, mount in zip(names, mounts, strict=True) if name not in odd}
        raise InputError(
            f"On {fold_names(odd)}, {subject} lies on {next(iter(odd.values())).title}, but on {fold_names(usual)} on "
            f"{next(iter(usual.values())).title}. Mount the same storage on every host."
        )


def hosts_with(names: Sequence[str], machines: Sequence[Machine], mounts: Sequence[Mount | None]) -> list[Host]:
    facts = enumerate(zip(names, machines, mounts, strict=True))
    return [Host(rank=rank, name=name, machine=machine, mount=mount) for rank, (name, machine, mount) in facts]


def tell_differences(session: Session, mounts: Sequence[Mount]) -> None:
    """Prints how the hosts' setups differ before anything is measured, so that a bad one can be put right at once."""
    for line in differences_in_words(hosts_with(session.names, session.machines, mounts)):
        session.tell(Progress(line, final=True))
