"""A run's settings, and their recipes."""

from pathlib import Path

from rma2_jax.settings import fields_of
from rma2_jax.tasks.rearrange.task import RearrangeConfig
from rma2_jax.training.config import GROUPS, resolve


def test_an_update_keeps_its_size_when_only_the_environments_change():
    assert [resolve(num_envs=n).phases.rollout_steps for n in (8, 64, 1024)] == [192, 24, 8]
    assert resolve(num_envs=8, rollout_steps=5).phases.rollout_steps == 5


def test_every_released_flag_stays_and_belongs_to_one_group():
    lines = (
        (Path(__file__).parents[1] / "stored/format1/adapter/run/config.flags").read_text().split()
    )
    declared = [name for group in (*GROUPS, RearrangeConfig) for name in fields_of(group)]
    assert {line[2:].partition("=")[0] for line in lines} <= set(declared) and len(lines) == 73
    assert len(declared) == len(set(declared))
