"""What must hold on every host of an experiment."""

from collections.abc import Iterable, Sequence

from feedcheck.base.errors import InputError
from feedcheck.runs.environment_record import Mount
from feedcheck.runtime.session import Session
from feedcheck.storage.proof import NoProof, Proof


def weakest_proof(proofs: Iterable[Proof]) -> Proof:
    """Takes each host's proof of cold reads, and gives the one that all hosts can meet."""
    return max(proofs, key=lambda proof: (bool(proof.obstacle), proof.probed), default=NoProof())


def require_one_kind_of_mount(session: Session, mounts: Sequence[Mount], subject: str) -> None:
    """Takes each host's mount, by rank. In the message, `subject` comes straight after the host's name."""
    for rank, mount in enumerate(mounts):
        if mount.kind != mounts[0].kind:
            raise InputError(
                f"On {session.name_of(rank)}{subject} lies on {mount.title}, but on {session.name_of(0)} on "
                f"{mounts[0].title}. Mount the same storage on every host."
            )
