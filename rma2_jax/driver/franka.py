"""A Franka arm and its hand, through `franky`."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from rma2_jax.errors import RobotError, extra
from rma2_jax.robots.robot import Robot

_SLOW = 0.1  # of the arm's top speed and acceleration, on its way home
_SILENCE = 1.0  # seconds of our own clock in which the robot's must move
_POLL = 0.002
# A Franka's torques may change by 1 N·m a millisecond. Under the full gains and with targets that
# jump, that bound is met, and the shoulder and elbow swing ever wider. So the targets glide, and
# the large joints get this share of both gains, which keeps their time constant.
_GAINS = np.array([0.5] * 4 + [1.0] * 3)


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """Gives the library's errors, which share no base class, as ours."""
    franky = extra("franky")
    try:
        yield
    except tuple(x for name, x in vars(franky).items() if name.endswith("Exception")) as error:
        raise RobotError(f"the robot reports: {str(error).strip().splitlines()[0]}") from error


def _priority() -> tuple[int, os.sched_param]:
    return os.sched_getscheduler(0), os.sched_getparam(0)


@contextlib.contextmanager
def _at(priority: tuple[int, os.sched_param]) -> Iterator[None]:
    """This thread has that priority for a while, and any thread that it starts keeps it."""
    before = _priority()
    os.sched_setscheduler(0, *priority)
    try:
        yield
    finally:
        os.sched_setscheduler(0, *before)


class Hand:
    """Its commands block until they are done, and so does reading it. Each has a thread."""

    def __init__(self, address: str, robot: Robot) -> None:
        self._gripper, self._limits = extra("franky").Gripper(address), robot.limits
        self._width = 2 * robot.hand.travel
        self._reading = self._gripper.width / 2, 0.0, time.monotonic()
        self._target: float | None = None
        self._wanted: Callable[[], Any] | None = None
        self._obeyed: Callable[[], Any] | None = None
        self._error: Exception | None = None
        self._done = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=(job,), daemon=True)
            for job in (self._measure, self._obey)
        ]
        for thread in self._threads:
            thread.start()

    def open(self) -> None:
        """Returns once the fingers are wide open."""
        self._gripper.move(self._width, 2 * self._limits.finger_speed)

    def grasp(self) -> None:
        """Returns once the fingers are squeezing, at whatever width."""
        speed = 2 * self._limits.finger_speed
        self._gripper.grasp(0.0, speed, self._limits.grip, self._width, self._width)

    def follow(self, target: float) -> None:
        """A target that falls starts a grasp, and one that rises opens the hand. It never waits."""
        before, self._target = self._target, target
        if before is not None and abs(target - before) > 1e-4:
            self._wanted = self.grasp if target < before else self.open

    def read(self) -> tuple[float, float]:
        """Each finger's latest position and velocity."""
        if self._error:
            raise self._error
        position, velocity, when = self._reading
        if time.monotonic() - when > _SILENCE:
            raise RobotError("the hand's readings have stopped")
        return position, velocity

    def close(self) -> None:
        """Sends nothing more. The hand keeps its grip."""
        self._done.set()
        for thread in self._threads:
            thread.join(_SILENCE)
        del self._gripper

    def _repeat(self, job: Callable[[], None]) -> None:
        try:
            while not self._done.wait(5 * _POLL):
                job()
        except Exception as error:  # `read` raises it in the thread that can stop the arm.
            self._error = error

    def _measure(self) -> None:
        (before, _, then), position = self._reading, self._gripper.width / 2
        now = time.monotonic()
        self._reading = position, (position - before) / (now - then), now

    def _obey(self) -> None:
        if (wanted := self._wanted) and wanted != self._obeyed:
            self._obeyed = wanted
            wanted()


class Franka:
    """Connecting moves nothing. Time is the robot's own, so a slow simulator sets the pace."""

    def __init__(self, address: str, robot: Robot, realtime: bool) -> None:
        self._franky = franky = extra("franky")
        kernel = franky.RealtimeConfig.Enforce if realtime else franky.RealtimeConfig.Ignore
        # libfranka gives the thread that connects the top real-time priority. Only the 1 kHz loop
        # may keep it: the policy's thread would starve that loop, and the JAX threads it waits for.
        with _at(_priority()):
            self._arm: Any = franky.Robot(address, _SLOW, realtime_config=kernel)
            self._urgent = _priority()
        self._tracker: Any = None
        self._glide: Callable[[float], Any] = float
        self.hand = Hand(address, robot)

    def go_home(self, joints: Sequence[float]) -> None:
        """Opens the hand, and moves the arm slowly along a straight line in its joints."""
        self.hand.open()
        with _at(self._urgent):
            self._arm.move(self._franky.JointMotion(list(joints)), asynchronous=True)
        try:
            while not self._arm.join_motion(0.05):  # Ctrl-C is heard in between.
                pass
        finally:
            if self._arm.is_in_control:
                self._arm.stop()

    def now(self) -> float:
        """Seconds on the robot's clock."""
        return float(self._arm.state.time.to_sec())

    def wait_until(self, moment: float) -> None:
        """Returns when the robot's clock reaches `moment`. Until then, the targets glide on."""
        last, deadline = None, 0.0
        while (now := self.now()) < moment:
            if now != last:
                last, deadline = now, time.monotonic() + _SILENCE
            if time.monotonic() > deadline:
                raise RobotError("the arm's readings have stopped")
            self._glide(now)
            time.sleep(_POLL)

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """The joints and their velocities, fingers included."""
        state, (position, velocity) = self._arm.state, self.hand.read()
        return np.append(state.q, [position] * 2), np.append(state.dq, [velocity] * 2)

    @contextlib.contextmanager
    def tracking(self, stiffness: np.ndarray, damping: np.ndarray, period: float) -> Iterator[Any]:
        """Gives a function that takes joint targets. At any exit, the arm is brought to rest."""
        gains = {"stiffness": _GAINS * stiffness[:-2], "damping": _GAINS * damping[:-2]}
        sent = np.array(self._arm.state.q)
        with _at(self._urgent):
            self._tracker = self._franky.JointImpedanceTracker(self._arm, **gains)

        def send(targets: np.ndarray) -> None:
            if not self._tracker.is_running:
                raise RobotError("the arm has stopped by itself")
            first, began = sent.copy(), self.now()

            def glide(now: float) -> None:
                sent[:] = first + min((now - began) / period, 1.0) * (targets[:-2] - first)
                self._tracker.set_target(sent)

            self._glide = glide
            self.hand.follow(targets[-1])

        try:
            yield send
        finally:
            self._glide = float
            self._tracker.stop(self._franky.TorqueStopMotion(damping=gains["damping"]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The robot takes one client at a time, and only deleting these ends the connection."""
        self.hand.close()
        self._arm = self._tracker = None
