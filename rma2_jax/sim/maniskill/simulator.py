"""Many stock ManiSkill2 environments, stepped together by worker processes."""

import dataclasses
import functools
import json
import subprocess
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rma2_jax.assets.generated.shapes import is_cube
from rma2_jax.assets.model import ObjectModel
from rma2_jax.errors import InputError
from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.scene.episode import Array, Episode, state_width, unpack_state
from rma2_jax.sim import protocol
from rma2_jax.sim.maniskill import assets, interpreter, stock
from rma2_jax.sim.pool import Pool


class StockReading(NamedTuple):
    """ManiSkill2's report, with its own verdict on the last step."""

    state: Array  # [B, width]: our packed raw state for pick, or else its observation
    depth: Array  # [B, pixels, pixels] from our camera, with no pixels unless asked for
    goal: Array  # [B, 3], for pick
    tcp: Array  # [B, 7], for pick
    reward: Array
    success: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Spec:
    """A stock environment. With `models` it is a pick task, and reports our raw state."""

    env_id: str
    options: dict[str, Any]
    models: Sequence[ObjectModel] = ()

    @classmethod
    def pick(cls, models: Sequence[ObjectModel], **options: Any) -> Spec:
        """`PickCube-v0` for the 4 cm cube, and `PickSingleYCB-v0` filled with any other set."""
        if is_cube(models):
            return cls("PickCube-v0", options, models)
        return cls("PickSingleYCB-v0", options | {"asset_root": str(assets.export(models))}, models)

    def to_json(self, **more: Any) -> str:
        """The set-up of `stock.py`."""
        kind = {"pick": bool(self.models), "choose": "asset_root" in self.options}
        task = {"env_id": self.env_id, "options": self.options, "folder": str(Path.cwd())}
        return json.dumps(task | kind | more)

    @functools.cached_property
    def sizes(self) -> tuple[int, int]:
        """The widths of the state and the action. Asking proves that the environment runs."""
        program, setup = interpreter.program(), self.to_json()
        try:
            result = subprocess.run(program, input=setup, capture_output=True, text=True)
        except OSError as error:
            raise interpreter.unusable(str(error.strerror).lower()) from error
        cause = "".join(result.stderr.strip().splitlines()[-1:])
        if result.returncode == stock.WRONG_INTERPRETER or not (result.stdout or cause):
            raise interpreter.unusable(cause or "it is not a Python")
        if result.returncode:
            raise InputError(f"ManiSkill2 cannot start {self.env_id}: {cause}")
        observation, action = map(int, result.stdout.split()[-2:])
        return state_width(1) if self.models else observation, action


class StockSimulator(Pool):
    """As `Simulator`, but ManiSkill2 draws each start from a seed, and takes actions."""

    def __init__(
        self, spec: Spec, num_envs: int, num_workers: int = 0, depth: bool = False, groups: int = 1
    ) -> None:
        state, action = spec.sizes
        inputs = [("reset", "i4"), ("seed", "u4"), ("model", "i4"), ("action", "f4", (action,))]
        outputs = [("state", "f4", (state,)), ("goal", "f4", (3,)), ("tcp", "f4", (7,))]
        record = np.dtype([*inputs, *outputs, ("reward", "f4"), ("success", "i4"), ("busy", "i4")])
        setup, shape = spec.to_json(record=record.descr, groups=groups), (groups, num_envs)
        super().__init__(interpreter.program(), setup, record, shape, num_envs, num_workers)
        self._models, self._depth = spec.models, depth

    def reset(self, mask: np.ndarray, episodes: Episode, group: int = 0) -> None:
        """Starts `episodes[i]` wherever `mask[i]` is set. Only its seed and its model are used."""
        seeds, models = episodes.seed[:, 0], episodes.bodies.model[:, 0]
        self._send(protocol.RESET, group, reset=mask, seed=seeds, model=models)

    def step(self, actions: np.ndarray, group: int = 0) -> None:
        """Gives each environment's own controller an action."""
        self._send(protocol.STEP, group, action=actions)

    def rebuild(self) -> None:
        """Stock scenes take too long to build, so they stay, and remember their past."""

    def read(self, group: int = 0) -> StockReading:
        """The state once everything asked for has happened."""
        names = "state", "goal", "tcp", "reward", "success", "model"
        state, goal, tcp, reward, success, model = self._receive(group, *names)
        depth = self._render(state, tcp, model) if self._depth else np.zeros((len(state), 0, 0))
        return StockReading(state, depth, goal, tcp, reward, success > 0)

    def _render(self, packed: np.ndarray, tcps: np.ndarray, models: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):  # SAPIEN looks for Vulkan when imported.
            from sapien import Pose

            from rma2_jax.sim.camera import WristCamera

        robot, state, images = DEFAULT_ROBOT, unpack_state(packed), []  # It is ManiSkill2's too.
        in_tcp = np.subtract(robot.camera.position, (0, 0, robot.hand.tcp_offset))
        render, mount = WristCamera(robot, robot.camera).render, Pose(in_tcp)
        rows = zip(tcps, state.joints, state.body_poses, models, strict=True)
        for tcp, joints, (body,), i in rows:
            solid = self._models[i].geometry, np.ones(3, np.float32), Pose(body[:3], body[3:])
            images.append(render(Pose(tcp[:3], tcp[3:]) * mount, joints[-2:], [solid]))
        return np.array(images)
