"""Lets runs in one test process share their traced programs.

JAX's cache on disk saves compiling a program again, but not tracing it, which takes as long. Each
key here lists all that its program is built from. Binaries in their own processes share nothing.
"""

import functools

from rma2_jax.envs.config import EnvConfig
from rma2_jax.rollout.actor import Actor
from rma2_jax.tasks import TASKS
from rma2_jax.training.data_parallel import DataParallel
from rma2_jax.training.experiment import Experiment

_made = {}


def _players(env, agent, opponents):
    return env, agent.config, agent.method, opponents and opponents.config


def _build(
    config, models, vocabulary, own, holdout="", hardware=None, robot=None, build=EnvConfig.build
):
    objects = tuple((model.name, model.density, model.path) for model in models)
    key = config, TASKS[config.task].build, objects, repr(vocabulary), own, holdout, hardware, robot
    arguments = config, models, vocabulary, own, holdout, hardware, robot
    return _made.get(key) or _made.setdefault(key, build(*arguments))


def _actor(actor, env, agent, config, init=Actor.__init__):
    init(actor, env, agent, config)
    key = _players(env, agent, config.opponents), config.latent, config.temperature
    step = _made.setdefault((key, config.keep.__qualname__), actor.step.func)
    actor.step = functools.partial(step, *actor.step.args)


def _experiment(experiment, *arguments, init=Experiment.__init__):
    init(experiment, *arguments)
    key = _players(experiment.env, experiment.agent, experiment.opponents), experiment._tunes
    experiment.init = _made.setdefault(key, experiment.init)


def _update(parallel, update, compile_=DataParallel._compile):
    phase = getattr(update.__self__, "_teach", update).__self__
    key = _players(phase.env, phase.agent, phase.opponents), update.__qualname__, parallel._mesh
    rates = phase.ppo.config, phase.ppo.lagged, phase.config.adapter_learning_rate
    return _made.setdefault((key, rates), compile_(parallel, update))


def share_programs():
    EnvConfig.build, Actor.__init__ = _build, _actor
    Experiment.__init__, DataParallel._compile = _experiment, _update
