"""Serves stock ManiSkill2 environments. It runs under their interpreter, so it stands alone.

    stock.py                            prints an environment's sizes
    stock.py SOCKET MEMORY INDEX COUNT  is a worker of a `Pool`

Both read their set-up from standard input.
"""

import functools
import importlib.metadata
import json
import mmap
import os
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np

VERSION = "0.5.3"
WRONG_INTERPRETER = 3  # An exit status.


@functools.cache
def _registry() -> dict[str, Any]:
    """ManiSkill2's environments, made to run with no renderer."""
    if not np.__version__.startswith("1."):
        raise ImportError(f"it has NumPy {np.__version__}, under which SAPIEN 2 corrupts arrays")
    if (found := importlib.metadata.version("mani-skill2")) != VERSION:
        raise ImportError(f"it has mani_skill2 {found}, not {VERSION}")
    runpy.run_path(str(Path(__file__).with_name("headless.py")))["install"]()
    from mani_skill2.utils.registration import REGISTERED_ENVS

    return REGISTERED_ENVS


def make_env(env_id: str, **options: Any) -> Any:
    """A stock environment that observes state, with no time limit."""
    if env_id not in _registry():
        sys.exit(f"unknown --env_id={env_id}; choose from {', '.join(sorted(_registry()))}")
    return _registry()[env_id].make(obs_mode="state", **options)


def _pick_state(env: Any) -> np.ndarray:
    """The packed raw state of a pick environment. Its contacts report no friction."""
    from mani_skill2.utils.sapien_utils import get_pairwise_contact_impulse

    agent, body, contacts = env.agent, env.obj, env._scene.get_contacts()
    hand = env.tcp.pose.to_transformation_matrix()[:3, :3]
    forces = [
        get_pairwise_contact_impulse(contacts, finger, body) @ hand * env.sim_freq
        for finger in (agent.finger1_link, agent.finger2_link)
    ]
    robot = agent.robot.get_qpos(), agent.robot.get_qvel()
    motion = body.pose.p, body.pose.q, body.velocity, body.angular_velocity
    return np.hstack([*robot, *forces, *motion, np.zeros(2)])  # It has no hinge.


def _report(env: Any, record: np.void, observation: np.ndarray, pick: bool) -> None:
    record["state"] = _pick_state(env) if pick else observation
    if pick:
        record["goal"], record["tcp"] = env.goal_pos, np.hstack([env.tcp.pose.p, env.tcp.pose.q])


def serve(setup: dict[str, Any], socket: int, memory: int, index: int, count: int) -> None:
    """Steps (`s`) and resets (`r`) every `count`-th environment until the socket closes."""
    layout = np.dtype([(name, kind, *map(tuple, shape)) for name, kind, *shape in setup["record"]])
    records = np.frombuffer(mmap.mmap(memory, 0), layout)
    groups: list[list[tuple[Any, np.void]]] = [[] for _ in range(setup["groups"])]
    for number in range(index, len(records), count):
        env = make_env(setup["env_id"], **setup["options"])
        groups[number * len(groups) // len(records)].append((env, records[number]))
    os.write(socket, b"0")
    while command := os.read(socket, 2):
        for env, record in groups[command[1]]:
            if command[:1] == b"r" and not record["reset"]:
                continue
            record["busy"] = os.getpid()
            if command[:1] == b"s":
                observation, record["reward"], _, _, info = env.step(record["action"].copy())
                record["success"] = bool(info["success"])
            else:
                options = {"model_id": env.model_ids[record["model"]]} if setup["choose"] else {}
                observation, _ = env.reset(seed=int(record["seed"]), options=options)
                record["reward"], record["success"] = 0.0, False
            _report(env, record, observation, setup["pick"])
            record["busy"] = 0
        os.write(socket, command)


def main() -> None:
    """Runs one of the two jobs."""
    setup = json.load(sys.stdin)
    os.chdir(setup["folder"])  # ManiSkill2 looks for its downloads in ./data.
    try:
        _registry()
    except ImportError as error:
        print(error, file=sys.stderr)
        sys.exit(WRONG_INTERPRETER)
    if sys.argv[1:]:
        serve(setup, *map(int, sys.argv[1:]))
    else:
        env = make_env(setup["env_id"], **setup["options"])
        print(*env.observation_space.shape, *env.action_space.shape)


if __name__ == "__main__":
    main()
