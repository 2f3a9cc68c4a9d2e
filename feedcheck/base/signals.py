"""The signals on which feedcheck winds up and keeps what it has measured."""

import signal


def ending_signals() -> list[signal.Signals]:
    """Ctrl-C, a scheduler's SIGTERM, and the SIGHUP of a dropped ssh connection, unless nohup has turned that off."""
    hangup = getattr(signal, "SIGHUP", None)  # Windows has none.
    hangups = [hangup] if hangup and signal.getsignal(hangup) != signal.SIG_IGN else []
    return [signal.SIGINT, signal.SIGTERM, *hangups]
