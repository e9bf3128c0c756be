import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from rma2_jax.goals.fixed import FixedGoals, Stream
from rma2_jax.goals.ranges import RANGES
from rma2_jax.scene.episode import Bodies, Episode, Noise, unpack_state
from rma2_jax.scene.object_sets import RIGID
from rma2_jax.sim.protocol import SOLVERS, Setup
from rma2_jax.sim.vector_env import VectorEnv
from rma2_jax.training import runtime

# The tests spend most of their time compiling, which these settings make up to three times quicker.
os.environ["XLA_FLAGS"] = "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1"

HOME = np.array([0, np.pi / 8, 0, -5 * np.pi / 8, 0, 3 * np.pi / 4, np.pi / 4, 0.04, 0.04])
# Short enough for a test, and long enough to reach a second update in each phase.
TINY = (
    "--steps=700",
    "--adapter_steps=300",
    "--num_envs=8",
    "--rollout_steps=50",
    "--eval_episodes=4",
)

_SLOWEST = ("survival", "training", "scale", "extending", "binaries", "self_play")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that both processes finish together."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in _SLOWEST)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()  # The processes of pytest-xdist share its parent.
    cache = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RMA2_CACHE", str(cache))
        runtime.keep_programs()  # The binaries that the tests start use the same folder.
        # Everything must work with no display and no Vulkan driver.
        patch.delenv("DISPLAY", raising=False)
        patch.setenv("VK_ICD_FILENAMES", str(cache / "none.json"))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RMA2_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("RMA2_TEST_DATA"):
        pytest.skip("RMA2_TEST_DATA is not set")
    return Path(os.environ["RMA2_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def cube():
    return RIGID.load("cube")


@pytest.fixture(scope="session")
def shapes():
    return RIGID.load("shapes")


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run of `rma2-train`. Tests copy it before they change it."""
    workdir = tmp_path_factory.mktemp("runs") / "tiny"
    result = run_binary("train", f"--workdir={workdir}", *TINY)
    assert result.returncode == 0, result.stderr
    return workdir


@pytest.fixture
def copied_run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


@pytest.fixture
def call(monkeypatch, capsys):
    """Runs a binary in this process, and returns what it printed."""

    def run(binary, *arguments):
        monkeypatch.setattr(sys, "argv", ["rma2", *map(str, arguments)])
        binary.main()
        return capsys.readouterr().out

    return run


def rows(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def command(binary, *arguments):
    return [sys.executable, "-m", f"rma2_jax.bin.{binary}", *map(str, arguments)]


def run_binary(binary, *arguments):
    return subprocess.run(command(binary, *arguments), capture_output=True, text=True, timeout=600)


def snapshot(folder):
    """Every path under `folder`, with each file's content."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def open_env(models, count, solver="reference", depth=False, lanes=1, bodies=1, **options):
    solver = SOLVERS[solver] if isinstance(solver, str) else solver
    return VectorEnv(
        Setup(count, [str(m.path) for m in models], solver, depth, bodies, lanes), **options
    )


def episodes(count, position=(0.3, 0.3, 0.02), rotation=(1, 0, 0, 0), joints=HOME, **body):
    """Hand-made episodes. Each value is shared, or has one row per environment."""

    def column(value, *shape):
        return np.broadcast_to(value, (count, *shape)).copy()

    body = {"model": 0, "scale": 1.0, "density": 1000.0, "friction": 1.0, "link": 0} | body
    pose = np.hstack([column(position, 3), column(rotation, 4)])
    bodies = Bodies(**{k: column(v)[:, None] for k, v in body.items()}, pose=pose[:, None])
    bodies = bodies._replace(scale=bodies.scale[..., None].repeat(3, -1))
    noise = Noise(column(0.0, 9), column(0.0, 3), column(0.0, 3))
    return Episode(
        np.zeros((count, 2), np.uint32), column(joints, 9), bodies, column(0.0), noise, ()
    )


def drawn(sampler, count, ranges="test", stream=Stream.EVALUATION, step=0, **options):
    """Episodes from a task's own sampler."""
    return FixedGoals(sampler, RANGES[ranges], 0, stream, **options).propose(count, step)[1]


def first(batch):
    return jax.tree.map(lambda column: column[0], batch)


def enlarged(batch):
    """Faucets 10 times the size, nearly weightless and out of reach, so that a force can turn them.

    PhysX's joint friction is a tenth of the applied force, which holds any lever under 10 cm.
    """
    bodies, away = batch.bodies, np.array([10, 0, 0, 0, 0, 0, 0])
    bodies = bodies._replace(
        scale=10 * bodies.scale, density=bodies.density / 1e5, pose=bodies.pose + away
    )
    goal = batch.goal._replace(pivot=10 * batch.goal.pivot, centre=10 * batch.goal.centre)
    return batch._replace(bodies=bodies, goal=goal)


def start(env, batch):
    env.reset(np.ones(env.num_envs, bool), batch)
    return unpack_state(env.read().state)


def advance(env, steps, targets=HOME, forces=0.0):
    for _ in range(steps):
        env.step(targets, forces)
    return unpack_state(env.read().state)
