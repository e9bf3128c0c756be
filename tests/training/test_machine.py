"""Defaults follow the machine, and a run keeps those that it began with."""

import pytest
from conftest import TINY

import rma2_jax
from rma2_jax.bin import train
from rma2_jax.training import machine
from rma2_jax.training.config import resolve


def sizes(**given):
    flags = resolve(**given).flags
    return [flags[name] for name in ("num_envs", "minibatch_size", "steps", "policy_lag")]


@pytest.mark.parametrize(("cores", "envs", "times"), [(2, 512, 1), (16, 2048, 4), (200, 4096, 8)])
def test_a_gpu_gets_more_environments_and_steps_with_more_cores(monkeypatch, cores, envs, times):
    _, minibatch, steps, lag = plain = sizes()
    monkeypatch.setattr(machine, "cores_beside_a_gpu", lambda: cores)
    assert lag == 0 and sizes() == [envs, times * minibatch, times * steps, 1]
    assert sizes(steps=steps) == [512, minibatch, steps, 1]
    assert sizes(num_envs=plain[0]) == plain


def test_a_run_keeps_the_defaults_that_it_began_with(copied_run, call, monkeypatch):
    before = rma2_jax.load(copied_run).flags
    monkeypatch.setattr(machine, "fitted", lambda recipe, _: recipe | {"minibatch_size": 77})
    assert "deployed" in call(train, f"--workdir={copied_run}", *TINY)
    assert rma2_jax.load(copied_run).flags == before
    with pytest.raises(SystemExit, match=r"--minibatch_size is .* there, not 77"):
        call(train, f"--workdir={copied_run}", *TINY, "--minibatch_size=77")
    with pytest.raises(SystemExit, match="--steps is 700 there"):  # That one the user chose.
        call(train, f"--workdir={copied_run}", *TINY[1:])
