"""Worker processes that share an array of records with this one, and obey short commands."""

import collections
import contextlib
import ctypes
import mmap
import numbers
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import NoReturn, Self

import loky
import numpy as np

from rma2_jax.errors import InputError, WorkerError
from rma2_jax.scene.episode import Array
from rma2_jax.sim.protocol import READY, RESET, STEP

_START_SECONDS = 120.0
_SECONDS, _SECONDS_PER_ENV = 20.0, 0.1  # for any other answer
_PACKAGE_PARENT = Path(__file__).parents[2]
_MFD_CLOEXEC = 1
MAX_WORKERS = 512


def worker_count(asked: int) -> int:
    """For 0, one for each core that this process's affinity and its container's quota allow."""
    if not (isinstance(asked, numbers.Integral) and 0 <= asked <= MAX_WORKERS):
        raise InputError(f"num_workers={asked!r} must be from 1 to {MAX_WORKERS}, or 0 for all")
    return int(asked or loky.cpu_count())


class _Worker:
    """A subprocess, not a fork: forking after JAX has started its threads can crash."""

    def __init__(
        self, program: list[str], setup: str, memory: int, index: int, count: int, timeout: float
    ) -> None:
        self._index, self._log = index, tempfile.TemporaryFile()  # noqa: SIM115
        self.socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._timeout = timeout
        self.socket.settimeout(max(timeout, _START_SECONDS))
        self.pending = collections.deque([READY])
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
        self.pending.append(command)
        with contextlib.suppress(ConnectionError):  # `wait` reports it.
            self.socket.send(command)

    def wait(self) -> None:
        """Until the oldest pending command is done."""
        try:
            if self.socket.recv(2):
                if self.pending.popleft() == READY:
                    self.socket.settimeout(self._timeout)
                return
        except TimeoutError:
            self._fail(f"gave no answer for {self.socket.gettimeout():g} s")
        except ConnectionError:
            pass
        code = self.process.wait()
        self._fail(f"was ended by {signal.Signals(-code).name}" if code < 0 else "failed")

    def _fail(self, what: str) -> NoReturn:
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        name = f"simulator worker {self._index} (pid {self.process.pid})"
        raise WorkerError(": ".join([f"{name} {what}", *last_words]), self.process.pid)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self.socket.close()
        self._log.close()


class Pool:
    """Runs copies of `program SOCKET MEMORY INDEX COUNT`, with `setup` on standard input.

    The records form `shape`, (groups, environments in each). Groups are commanded apart, so workers
    can simulate one while the caller thinks about another. Each group is `parts` pieces of work,
    and all pieces are dealt to the workers in turn. With `num_workers` 0 each core has one.

    Commands take effect in order. A worker that is silent for `timeout` seconds counts as dead. By
    default that is 20, and more the more environments it has.
    """

    def __init__(
        self,
        program: list[str],
        setup: str,
        record: np.dtype,
        shape: tuple[int, int],
        parts: int,
        num_workers: int,
        timeout: float = 0,
    ) -> None:
        self.groups, self.num_envs = shape
        count = min(worker_count(num_workers), self.groups * parts)
        timeout = timeout or _SECONDS + _SECONDS_PER_ENV * self.groups * self.num_envs / count
        # The file has no name, so it goes when the last process that maps it does. Conda's
        # builds of Python lack `os.memfd_create`, so this calls the C library's.
        with os.fdopen(ctypes.CDLL(None).memfd_create(b"rma2", _MFD_CLOEXEC), "wb") as memory:
            memory.truncate(self.groups * self.num_envs * record.itemsize)
            self._records = np.frombuffer(mmap.mmap(memory.fileno(), 0), record).reshape(shape)
            file = memory.fileno()
            self._workers = [_Worker(program, setup, file, i, count, timeout) for i in range(count)]
        self._crews = [
            [self._workers[(group * parts + i) % count] for i in range(min(parts, count))]
            for group in range(self.groups)
        ]

    @property
    def pids(self) -> list[int]:
        """The workers' process ids."""
        return [worker.process.pid for worker in self._workers]

    def busy(self, pid: int) -> np.ndarray:
        """Which environments [groups, B] a worker is at, or was at when it ended."""
        return self._records["busy"] == pid

    def _send(self, kind: bytes, group: int, **fields: Array) -> None:
        """Writes the fields of a group's records, and returns without waiting for the workers."""
        command = kind + bytes([group])
        self._await(group, command)  # Until then, the workers may still be reading these fields.
        for name, values in fields.items():
            self._records[name][group] = values
        for worker in self._crews[group]:
            worker.send(command)

    def _receive(self, group: int, *names: str) -> list[np.ndarray]:
        """Waits for a group's commands, and copies out fields: later steps do not change them."""
        self._await(group, READY, STEP + bytes([group]), RESET + bytes([group]))
        return [self._records[name][group].copy() for name in names]

    def _await(self, group: int, *commands: bytes) -> None:
        for worker in self._crews[group]:
            for command in commands:
                while command in worker.pending:
                    worker.wait()

    def close(self) -> None:
        """Ends the workers. Closing twice does no harm."""
        for worker in self._workers:
            worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
