"""Worker processes that share an array of records with this one, and obey one-byte commands."""

import contextlib
import mmap
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn, Self

import numpy as np

from rma2_jax.errors import WorkerError
from rma2_jax.scene.episode import Array
from rma2_jax.sim.protocol import READY

TIMEOUT = 120.0
_PACKAGE_PARENT = Path(__file__).parents[2]


def worker_count(asked: int, most: int) -> int:
    """`asked`, or one per usable core if that is 0, but no more than there is work for."""
    return min(asked or len(os.sched_getaffinity(0)), most)


class _Worker:
    """A subprocess, not a fork: forking after JAX has started its threads can crash."""

    def __init__(
        self, program: Sequence[str], setup: str, memory: int, index: int, count: int
    ) -> None:
        self._index, self._log = index, tempfile.TemporaryFile()  # noqa: SIM115
        self.socket, theirs = socket.socketpair()
        with theirs, tempfile.TemporaryFile("w+") as message:
            message.write(setup)
            message.seek(0)
            self.process = subprocess.Popen(
                [*program, *map(str, (theirs.fileno(), memory, index, count))],
                stdin=message,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(theirs.fileno(), memory),
                cwd=_PACKAGE_PARENT,  # So that it runs this copy, and none of the user's files.
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is the trainer's to handle.
            )

    def send(self, command: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # `wait` reports it.
            self.socket.send(command)

    def wait(self, timeout: float) -> None:
        self.socket.settimeout(timeout)
        try:
            if self.socket.recv(1):
                return
        except TimeoutError:
            self._fail(f"gave no answer for {timeout:g} s")
        except ConnectionError:
            pass
        code = self.process.wait()
        self._fail(f"was ended by {signal.Signals(-code).name}" if code < 0 else "failed")

    def _fail(self, what: str) -> NoReturn:
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        name = f"simulator worker {self._index} (pid {self.process.pid})"
        raise WorkerError(": ".join([f"{name} {what}", *last_words]))

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.socket.close()
        self._log.close()


class Pool:
    """Runs `count` copies of `program SOCKET MEMORY INDEX COUNT`, with `setup` on standard input.

    Commands take effect in order. A worker that is silent for `timeout` seconds counts as dead.
    """

    def __init__(
        self,
        program: Sequence[str],
        setup: str,
        record: np.dtype,
        num_envs: int,
        count: int,
        timeout: float = TIMEOUT,
    ) -> None:
        self.num_envs, self._timeout = num_envs, timeout
        # The file has no name, so it goes when the last process that maps it does.
        with os.fdopen(os.memfd_create("rma2"), "wb") as memory:
            memory.truncate(num_envs * record.itemsize)
            self._records = np.frombuffer(mmap.mmap(memory.fileno(), 0), record)
            self._workers = [
                _Worker(program, setup, memory.fileno(), i, count) for i in range(count)
            ]
        self._pending = [READY]

    @property
    def pids(self) -> list[int]:
        """The workers' process ids."""
        return [worker.process.pid for worker in self._workers]

    def _send(self, command: bytes, **fields: Array) -> None:
        """Writes the fields of every record, and returns without waiting for the workers."""
        if command in self._pending:  # The workers may still be reading these fields.
            self._receive()
        for name, values in fields.items():
            self._records[name] = values
        for worker in self._workers:
            worker.send(command)
        self._pending.append(command)

    def _receive(self, *names: str) -> list[np.ndarray]:
        """Waits for every command sent, and copies out fields: later steps do not change them."""
        while self._pending:
            for worker in self._workers:
                worker.wait(self._timeout)
            self._pending.pop()
        return [self._records[name].copy() for name in names]

    def close(self) -> None:
        """Ends the workers."""
        for worker in self._workers:
            worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
