"""Many environments, stepped together by worker processes over shared memory."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple, NoReturn, Self

import numpy as np

from rma2_jax.errors import WorkerError
from rma2_jax.scene.episode import Array, Episode
from rma2_jax.sim import protocol

_PACKAGE_PARENT = Path(__file__).parents[2]


class Reading(NamedTuple):
    """The simulator's report, copied: later steps do not change it."""

    state: Array  # [B, width], for `unpack_state`
    depth: Array  # [B, pixels, pixels], with no pixels unless the set-up asks for depth


class _Worker:
    """A subprocess, not a fork: forking after JAX has started its threads can crash."""

    def __init__(
        self, setup: protocol.Setup, memory: int, index: int, count: int, timeout: float
    ) -> None:
        self._index, self._log = index, tempfile.TemporaryFile()  # noqa: SIM115
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(timeout)
        arguments = map(str, (theirs.fileno(), memory, index, count))
        with theirs, tempfile.TemporaryFile("w+") as message:
            message.write(setup.to_json())
            message.seek(0)
            self.process = subprocess.Popen(
                [sys.executable, "-W", "ignore", "-m", "rma2_jax.sim.worker", *arguments],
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
            self._socket.send(command)

    def wait(self) -> None:
        try:
            if self._socket.recv(1):
                return
        except TimeoutError:
            self._fail(f"gave no answer for {self._socket.gettimeout():g} s")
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
        self._socket.close()
        self._log.close()


class VectorEnv:
    """Environments never reset themselves, and each must be reset before the first step.

    `reset` and `step` return at once, and take effect in order; `read` waits for them.

    `num_workers` is one per usable core when it is 0. A worker that is silent for `timeout` seconds
    counts as dead.
    """

    def __init__(self, setup: protocol.Setup, num_workers: int = 0, timeout: float = 120.0) -> None:
        self.num_envs = setup.num_envs
        count = min(num_workers or len(os.sched_getaffinity(0)), setup.num_scenes)
        # The file has no name, so it goes when the last process that maps it does.
        with os.fdopen(os.memfd_create("rma2"), "wb") as memory:
            memory.truncate(setup.num_bytes)
            self._records = setup.map(memory.fileno())
            self._workers = [
                _Worker(setup, memory.fileno(), i, count, timeout) for i in range(count)
            ]
        self._pending = [protocol.READY]

    @property
    def pids(self) -> list[int]:
        """The workers' process ids."""
        return [worker.process.pid for worker in self._workers]

    def reset(self, mask: np.ndarray, episodes: Episode) -> None:
        """Starts `episodes[i]` wherever `mask[i]` is set, and leaves the others as they are."""
        self._send(protocol.RESET, reset=mask, joints=episodes.joints, **episodes.bodies._asdict())

    def step(self, targets: np.ndarray, forces: np.ndarray) -> None:
        """Holds joint `targets` [B, 9] and `forces` [B, K, 3] on the bodies for one step."""
        self._send(protocol.STEP, targets=targets, forces=forces)

    def read(self) -> Reading:
        """The state once everything asked for has happened."""
        self._wait()
        return Reading(self._records["state"].copy(), self._records["depth"].copy())

    def _send(self, command: bytes, **fields: Array) -> None:
        if command in self._pending:  # The workers may still be reading these fields.
            self._wait()
        for name, values in fields.items():
            self._records[name] = values
        for worker in self._workers:
            worker.send(command)
        self._pending.append(command)

    def _wait(self) -> None:
        while self._pending:
            for worker in self._workers:
                worker.wait()
            self._pending.pop()

    def close(self) -> None:
        """Ends the workers."""
        for worker in self._workers:
            worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
