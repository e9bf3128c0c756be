"""Turns SIGTERM, Ctrl-C and a closed terminal into an orderly stop that cannot take long."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 8


def _interrupt(number: int, _: object) -> NoReturn:
    for each in _SIGNALS:  # A scheduler may send several, and the checkpoint must get written.
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt(number)


def _enforce(wakeups: int, done: threading.Event) -> None:
    """Python handles no signal while XLA compiles or runs. The last checkpoint is whole anyway."""
    with open(wakeups, "rb", buffering=0) as numbers:
        while number := numbers.read(1):
            if number[0] in _SIGNALS and not done.wait(_GRACE_SECONDS):
                os._exit(128 + number[0])


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """Each signal raises `KeyboardInterrupt` in the block, and then ends the process."""
    (read, write), done = os.pipe2(os.O_CLOEXEC), threading.Event()
    os.set_blocking(write, False)
    threading.Thread(target=_enforce, args=(read, done), daemon=True).start()
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    for number, handler in handlers.items():
        if (number, handler) != (signal.SIGHUP, signal.SIG_IGN):  # as under nohup
            signal.signal(number, _interrupt)
    wakeup = signal.set_wakeup_fd(write)
    try:
        yield
    except KeyboardInterrupt as stop:
        leave("interrupted", 128 + (stop.args or _SIGNALS)[0])
    finally:
        done.set()
        signal.set_wakeup_fd(wakeup)
        os.close(write)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def leave(message: str, status: int) -> NoReturn:
    """Exits at once. An ordinary exit would wait for threads, and for other hosts."""
    with contextlib.suppress(OSError):  # The terminal may be gone.
        print(message, file=sys.stderr, flush=True)
    os._exit(status)
