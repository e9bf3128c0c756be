"""Rehearses `rma2-deploy` against franky-sim on loopback, with a cube to pick.

python experiments/rehearse.py real_pick --tries=20 --out=rehearsal.json

The simulator runs in its own process, and shares its camera and the cube's pose through a file.
"""

import argparse
import contextlib
import json
import logging
import select
import subprocess
import sys
import tempfile
import time
import xml.etree.ElementTree as ET
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import franky_sim
import numpy as np
from franky_sim.mujoco_simulator import MujocoSimulator

import rma2_jax
from rma2_jax.errors import RobotError
from rma2_jax.referee.scene import cast
from rma2_jax.robots import DEFAULT_ROBOT

SIDE = 32  # pixels
_SOLIDS = np.uint8([1, 1, 0, 1, 0, 0])  # MuJoCo's groups of geoms, but for the robot's fine meshes
RECORD = np.dtype(
    [
        *(("depth", "f4", (SIDE, SIDE)), ("cube", "f8", 3), ("joints", "f8", 9), ("goal", "f8", 3)),
        *(("place", "f8", 7), ("move", "i4"), ("solved", "i4"), ("top_speed", "f8")),
        ("ends", "i4"),  # A try ends once it is solved.
    ]
)
_SENSORS = """import numpy as np

shared = np.load({path!r}, mmap_mode="r")


def read():
    intrinsics = [[16, 0, 15.5], [0, 16, 15.5], [0, 0, 1]]
    depth, cube = (shared[name][0].copy() for name in ("depth", "cube"))
    age = float(shared["solved"][0] & shared["ends"][0])  # A stale reading ends the try.
    return {{"depth": depth, "intrinsics": intrinsics, "object_position": cube, "age": age}}
"""


def _await_torques(server: Any) -> None:
    """Stands in for a real-time kernel. On busy cores, late torques would shake the arm."""
    if server._FrankaRobotServer__control_mode.name == "TORQUE":
        select.select([server._FrankaServer__udp_socket], [], [], 0.1)


def serve(path: str) -> None:
    """Prints the robot's address, and simulates until the process that started this one ends."""
    (shared,), camera = np.load(path, mmap_mode="r+"), DEFAULT_ROBOT.camera
    with MujocoSimulator() as sim:
        sim.add_robot(initial_q=(0.1, -0.1, 0, -2.0, 0, 1.9, 0.8))
        body = ET.SubElement(sim.worldbody, "body", name="cube", pos="0.6 0 0.02")
        ET.SubElement(body, "freejoint")
        ET.SubElement(body, "geom", type="box", size="0.02 0.02 0.02")
        with franky_sim.SimulationServer(sim) as server:
            data, hand, rays = sim.data, sim.data.body("robot0_hand"), camera.rays().astype(float)
            print(server.robot_servers[0].hostname, flush=True)
            while not select.select([sys.stdin], [], [], 0)[0]:
                if shared["move"]:
                    data.qpos[9:], data.qvel[9:] = shared["place"], 0
                    shared["move"] = shared["solved"] = 0
                for _ in range(25):
                    server.run_once()
                    _await_torques(server.robot_servers[0])
                    speed = (abs(data.qvel[:7]) / DEFAULT_ROBOT.limits.speeds).max()
                    shared["top_speed"] = max(shared["top_speed"], speed)
                axes = hand.xmat.reshape(3, 3)
                origin = hand.xpos + axes @ camera.position
                depth = cast(sim.model, data, origin, rays @ axes.T, _SOLIDS)
                shared["depth"], shared["joints"] = depth * (depth > 0.07), data.qpos[:9]
                shared["cube"] = data.qpos[9:12]
                is_there = np.linalg.norm(shared["cube"] - shared["goal"]) <= 0.025
                shared["solved"] |= is_there and abs(data.qvel[:7]).max() <= 0.2


class Rehearsal(NamedTuple):
    """A simulated robot at `address`, and the file for `--sensors`."""

    address: str
    sensors: Path
    shared: Any

    def lay_out(self, rng: np.random.Generator) -> str:
        """Puts the cube down anywhere in the task's square, and returns a `--goal` in the air."""
        (x, y), (goal_x, goal_y) = rng.uniform(-0.1, 0.1, (2, 2)) + np.array([0.615, 0])
        turn = rng.uniform(0, np.pi)
        self.shared["goal"] = goal_x, goal_y, rng.uniform(0.1, 0.4)
        self.shared["place"] = x, y, 0.02, np.cos(turn), 0, 0, np.sin(turn)
        self.shared["move"] = 1
        while self.shared["move"]:
            time.sleep(0.01)
        return ",".join(map(str, self.shared["goal"]))


@contextlib.contextmanager
def rehearsal(folder: Path) -> Iterator[Rehearsal]:
    """Starts the simulator."""
    path, sensors = str(folder / "shared.npy"), folder / "sensors.py"
    (shared,) = np.lib.format.open_memmap(path, "w+", RECORD, (1,))
    sensors.write_text(_SENSORS.format(path=path))
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__, "--serve", path], **pipes) as process:
        yield Rehearsal(process.stdout.readline().strip(), sensors, shared)


def main() -> None:
    """Makes the tries."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a workdir, or the name of a shipped policy")
    parser.add_argument("--tries", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="the JSON file to write")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        return serve(args.run)
    from rma2_jax.driver import trial  # The simulator's process has no use for JAX.

    controller, rng = rma2_jax.load(args.run).controller(), np.random.default_rng(args.seed)
    outcomes = []
    logging.disable(logging.WARNING)  # The outcomes name any fault.
    with tempfile.TemporaryDirectory() as folder, rehearsal(Path(folder)) as robot:
        robot.shared["ends"] = 1
        for number in range(args.tries):
            config = trial.DeployConfig(
                robot.address, robot.lay_out(rng), ask=False, realtime=False
            )
            try:
                trial.run(controller, config, robot.sensors, Path(folder, f"{number}.jsonl"))
                outcomes.append("solved" if robot.shared["solved"] else "failed")
            except RobotError as error:
                outcomes.append("solved" if robot.shared["solved"] else str(error))
            print(outcomes[-1], flush=True)
        top_speed = round(float(robot.shared["top_speed"]), 3)
    result = {"solved": outcomes.count("solved"), "top_speed": top_speed, "tries": outcomes}
    print(json.dumps(result))
    if args.out:
        args.out.write_text(json.dumps(result, indent=1) + "\n")


if __name__ == "__main__":
    main()
