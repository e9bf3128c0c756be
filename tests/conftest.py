import contextlib
import gc
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
import sharing
from filelock import FileLock

from rma2_jax import runtime
from rma2_jax.agents.vocabulary import Vocabulary
from rma2_jax.assets.object_sets import RIGID
from rma2_jax.bin import train
from rma2_jax.envs.env import Env
from rma2_jax.goals.fixed import FixedGoals, Stream
from rma2_jax.goals.ranges import RANGES
from rma2_jax.robots import DEFAULT_ROBOT
from rma2_jax.scene.episode import Bodies, Episode, Hardware, Noise, unpack_state
from rma2_jax.sim.protocol import SOLVERS, Setup
from rma2_jax.sim.simulator import Reading, Simulator
from rma2_jax.tasks import TASKS
from rma2_jax.training import machine
from rma2_jax.training.config import resolve
from rma2_jax.training.experiment import Experiment

# Most tests spend their time compiling, which these settings make about twice as quick.
os.environ["XLA_FLAGS"] = (
    "--xla_llvm_disable_expensive_passes=true --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_backend_optimization_level=0 --xla_cpu_opt_preset=FAST_COMPILE"
)
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.config.update("jax_cpu_enable_async_dispatch", False)  # As in the binaries.
# Each process of pytest-xdist keeps to its own cores, and so do the programs that it starts.
if count := int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0)):
    cores, index = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER"][2:])
    os.sched_setaffinity(0, cores[index::count] or cores)

HOME = np.array([0, np.pi / 8, 0, -5 * np.pi / 8, 0, 3 * np.pi / 4, np.pi / 4, 0.04, 0.04])
PERFECT = Hardware(
    0.0, DEFAULT_ROBOT.real_drives, 0.0, np.zeros(9), np.eye(7)[3], 9.0, 0.0, 0.0, 0.0
)
# Short enough for a test, and long enough to reach a second update in each phase.
TINY = (
    "--steps=700",
    "--adapter_steps=300",
    "--num_envs=8",
    "--rollout_steps=50",
    "--eval_episodes=4",
)

# Settings with which a policy on the cube learns within a few tens of thousands of steps.
QUICK = {"num_envs": 128, "rollout_steps": 8, "minibatch_size": 128, "episode_steps": 30}
QUICK |= {"discount": 0.8, "gae_lambda": 0.6, "ranges": "nominal", "scattered_starts": 0}
QUICK |= {"activation": "elu", "learning_rate": 1.5e-3, "final_learning_rate": 4e-4}
QUICK |= {"solver": "fast", "min_std": 0.15, "entropy_weight": 0.001}
QUICK_FLAGS = [f"--{name}={value}" for name, value in QUICK.items()]

_SLOWEST = "survival scale docs binaries plugins self_play phases rearrange evaluator notebooks"


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that both processes finish together."""
    places = {f"test_{name}": place for place, name in enumerate(_SLOWEST.split())}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_sessionfinish():
    gc.freeze()  # Going over all of JAX's objects once more would take seconds.


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder that all the processes of pytest-xdist see."""
    folder = tmp_path_factory.getbasetemp()
    return folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder


@pytest.fixture(scope="session", autouse=True)
def _private_cache(shared, pytestconfig):
    """Compiled programs outlast the session. They are found by content, so none can be stale."""
    (cache := shared / "cache").mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (cache / "programs").symlink_to(pytestconfig.cache.mkdir("programs"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RMA2_CACHE", str(cache))
        patch.setattr(machine, "cores_beside_a_gpu", lambda: 0)  # The same defaults everywhere.
        sharing.share_programs()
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
    return RIGID.read("cube").models


@pytest.fixture(scope="session")
def shapes():
    return RIGID.read("shapes").models


@pytest.fixture(scope="session")
def tiny_run(shared):
    """A finished run of `rma2-train`. Tests copy it before they change it."""
    workdir = shared / "tiny"
    with FileLock(shared / "tiny.lock"):
        if not (workdir / "eval.json").exists():
            in_process(train, f"--workdir={workdir}", *TINY)
    return workdir


@pytest.fixture
def registry():
    """Takes the tasks that a test registers out of the table again."""
    yield
    for name in [name for name, entry in TASKS.items() if entry.is_own]:
        del TASKS[name]


@pytest.fixture
def copied_run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


@pytest.fixture
def call(capsys):
    """Runs a binary in this process, and returns what it printed."""

    def run(binary, *arguments):
        in_process(binary, *arguments)
        return capsys.readouterr().out

    return run


def rows(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def count_rows(folder):
    path = folder / "metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def wait_for(condition, process):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.01)


def in_process(binary, *arguments):
    with mock.patch.object(sys, "argv", ["rma2", *map(str, arguments)]):
        binary.main()


def command(binary, *arguments):
    return [sys.executable, "-m", f"rma2_jax.bin.{binary}", *map(str, arguments)]


def run_binary(binary, *arguments):
    return subprocess.run(command(binary, *arguments), capture_output=True, text=True, timeout=600)


def snapshot(folder):
    """Every path under `folder`, with each file's content."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def open_env(
    models,
    count,
    solver="reference",
    depth=False,
    groups=1,
    bodies=1,
    robot=DEFAULT_ROBOT,
    **options,
):
    solver = SOLVERS[solver] if isinstance(solver, str) else solver
    return Simulator(
        Setup(robot, count, [str(m.path) for m in models], solver, depth, bodies, groups), **options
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


def observe(task, episode, state):
    """Every group that a task gives for a raw state."""
    packed = np.hstack([*state[:2], np.ravel(state[2]), np.hstack(state[3:]).ravel()])
    env = Env(task, Vocabulary.of(task.models), 120)
    groups = jax.jit(env.observe)(episode, Reading(packed, np.zeros(0)))
    return {name: x for name, x in groups.items() if name != "identity"}


def experiment_for(models, **flags):
    return Experiment(resolve(**flags), models)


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
