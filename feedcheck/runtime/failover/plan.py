"""What a failover test is to do."""

from dataclasses import dataclass
from pathlib import Path

from feedcheck.base.secrets import program_of
from feedcheck.runs.disruption_record import Event


@dataclass(frozen=True)
class PlannedEvent:
    """It has a command or a prompt."""

    name: str
    #: From the start of the measured time. It also waits until the event before it is over.
    at_s: float
    command: str | None
    prompt: str | None
    #: How long the command or the operator is waited for.
    timeout_s: float
    seamless: bool = False

    def record(self) -> Event:
        """As it stands before it is begun. A command's arguments may hold secrets, so only its program is named."""
        program = self.command and program_of(self.command)
        return Event(name=self.name, at_s=self.at_s, command=program, prompt=self.prompt, seamless=self.seamless)


@dataclass(frozen=True)
class FailoverPlan:
    #: In the order of their times. With none, only outages are followed.
    events: tuple[PlannedEvent, ...] = ()
    #: Where the commands run.
    folder: Path = Path()
    #: The rate is back once it reaches this fraction of that before the first event.
    recovered_share: float = 0.9
    #: After the last event, the load goes on for at most this long while the rate has not fallen, or is not back.
    patience_s: float = 60.0
