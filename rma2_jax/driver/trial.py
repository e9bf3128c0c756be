"""One try on a real robot: check the readings, ask, go home, ask again, and run the controller."""

import contextlib
import gc
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from rma2_jax.deployment.controller import Controller
from rma2_jax.driver import franka, sensors
from rma2_jax.errors import InputError, RobotError
from rma2_jax.settings import Settings, setting


class DeployConfig(Settings):
    """The robot and the try."""

    address: str = setting("", "The robot's host name or IP address. Required.")
    goal: str = setting("", "The goal's numbers between commas: for pick, X,Y,Z from the base.")
    realsense: str = setting("", "The serial number of a RealSense that gives depth, or any.")
    seconds: float = setting(10.0, "How long the policy runs.", (0.05, 3600))
    dry_run: bool = setting(False, "Reads, computes and logs, and moves nothing.")
    ask: bool = setting(True, "Whether to ask before the robot moves.")
    realtime: bool = setting(True, "Whether to insist on a real-time kernel.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.address:
            raise InputError("--address is required; see --help")


def _goal(text: str) -> dict[str, Any]:
    try:
        return {"goal": np.array(text.split(","), float)} if text else {}
    except ValueError:
        raise InputError(f"--goal={text} must be numbers between commas") from None


def _confirm(question: str) -> None:
    print(f"{question} Type yes to go on: ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() != "yes":
        raise InputError("stopped, since the answer was not yes")


class _Trial:
    def __init__(
        self, controller: Controller, arm: franka.Franka, sources: Sequence[sensors.Source]
    ) -> None:
        self._controller, self._arm, self._sources = controller, arm, sources

    def step(self, due: float | None = None) -> dict[str, Any]:
        """Reads everything, and gives the log's row. A reading is as old as it is past `due`."""
        given: dict[str, Any] = {}
        for source in self._sources:
            if not isinstance(read := source(), dict):
                raise InputError("read() must return a dict of arguments for the controller's step")
            given |= read
        if unknown := given.keys() - {"depth", "intrinsics", *Controller.READINGS}:
            raise InputError(f"read() gives {min(unknown)}, which the controller does not take")
        (joints, velocities), now = self._arm.read(), self._arm.now()
        given |= {"joints": joints, "joint_velocities": velocities}
        given["age"] = given.get("age", 0.0) + (0.0 if due is None else now - due)
        targets = self._controller.step(**given)
        row = {name: given[name] for name in self._controller.inputs}
        return {"time": now, **row, "targets": targets, "fault": self._controller.fault}

    def check(self) -> None:
        """The readings must be usable. This also compiles for the size of the images."""
        self._controller.reset()
        if fault := self.step()["fault"]:
            raise RobotError(f"the policy was not started: {fault}")
        self._controller.reset()

    def run(self, steps: int, send: Any, log: TextIO) -> None:
        """With no `send` the arm stays still, so each step counts as a first one."""
        start = self._arm.now()
        for number in range(steps):
            self._arm.wait_until(due := start + number / self._controller.control_hz)
            row = self.step(due)
            if send:
                send(row["targets"])
            else:
                self._controller.reset()
            print(json.dumps(row, default=lambda x: np.asarray(x).tolist()), file=log, flush=True)
            if row["fault"]:
                raise RobotError(f"stopped at step {number}: {row['fault']}")


def run(
    controller: Controller, config: DeployConfig, file: Path | None, log: Path | None = None
) -> str:
    """Any error or Ctrl-C brings the arm to rest. The hand keeps its grip."""
    log = log or Path(time.strftime("deploy-%Y%m%d-%H%M%S.jsonl"))
    if log.exists():
        raise InputError(f"{log} exists; choose another --log")
    robot, steps = controller.task.robot, round(config.seconds * controller.control_hz)
    if robot.source:
        raise InputError(f"this policy is for --robot={robot.name}, and only panda has a driver")
    sources = [_goal(config.goal).copy, *[sensors.from_file(file) for file in [file] if file]]
    with contextlib.ExitStack() as stack:
        if config.realsense:
            sources.append(stack.enter_context(sensors.realsense(config.realsense)))
        stack.enter_context(franka.reported())
        arm = stack.enter_context(franka.Franka(config.address, robot, config.realtime))
        trial, send = _Trial(controller, arm, sources), None
        trial.check()
        lines = stack.enter_context(log.open("x"))
        gc.freeze()  # A collection that went over all of JAX's objects would make a step late.
        stack.callback(gc.unfreeze)
        if not config.dry_run:
            ask = _confirm if config.ask else lambda _: None
            ask(f"The robot at {config.address} will open its hand and move home slowly.")
            arm.go_home(getattr(robot.homes, controller.task.home))
            ask("The policy will now move it. Keep a hand on the stop button.")
            trial.check()
            drives = controller.stiffness, controller.damping, 1 / controller.control_hz
            send = stack.enter_context(arm.tracking(*drives))
        trial.run(steps, send, lines)
    return f"{'dry run of ' * config.dry_run}{steps} steps, logged in {log}"
