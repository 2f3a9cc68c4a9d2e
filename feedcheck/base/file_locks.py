"""Locks that keep two feedcheck processes out of one folder."""


def try_lock(fd: int) -> bool | None:
    """Takes the lock without waiting. Gives False if another process has it, and None if the mount has no locks."""
    import fcntl  # Not on Windows, where the rest of the package must still import.

    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True
