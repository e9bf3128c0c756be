"""Writes docs/flags.md from the binaries' own flags and the tasks' recipes.

python experiments/flags_page.py
"""

import configparser
import importlib
import re
from pathlib import Path
from unittest import mock

from rma2_jax.bin.cli import Command
from rma2_jax.settings import as_text
from rma2_jax.training.config import resolve, train_fields

ROOT = Path(__file__).parents[1]
_RECIPES = {
    "Cube": {"objects": "cube"},
    "Shapes": {"objects": "shapes"},
    "Other objects": {"objects": "ycb"},
    "Cube, self-play": {"objects": "cube", "goals": "self_play"},
    "Peg": {"task": "peg"},
    "Faucets": {"task": "faucet"},
    "A folder of faucets": {"task": "faucet", "objects": str(ROOT)},
    "Rearrange": {"task": "rearrange"},
    "Rearrange, assorted": {"task": "rearrange", "objects": "assorted"},
}
_OPENING = """# Flags

This page lists every flag of every binary. `python experiments/flags_page.py` writes it from the
settings. In Python, the same names are keyword arguments.
"""
_ABOUT_RECIPES = """## Recipes

A task and its object set change some defaults of `rma2-train`. An empty cell is the default above.
Some more defaults follow the flags that you give. A shorter `--steps` shortens `--curriculum_steps`
and `--position_steps` to a third of it. `--num_envs` changes `--rollout_steps` so that an update
keeps its size, and raises `--checkpoint_steps` to 500 for each environment. In `rearrange`,
`--alice_steps` is 10 for each object, and `--init` sets `--position_steps` to 0. A learned order
caps `--alice_steps` at 40 and, without `--init`, sets `--count_steps` to half the run.
`--method=adr` sets `--focus` to 0. `--ranges=real` doubles `--episode_steps` and each phase's
steps, takes the square root of `--discount`, and sets `--adapter_feedback`.
`--robot` turns the solver `coarse` into `fast`. [A GPU](scaling.md) changes some too.
"""


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def commands() -> dict[str, Command]:
    """Each binary, with its flags defined and nothing run."""
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg", "utf-8")
    scripts = re.findall(r"(\S+) = (\S+):main", setup["options.entry_points"]["console_scripts"])
    with mock.patch.object(Command, "run", autospec=True) as run:
        for _, module in scripts:
            importlib.import_module(module).main()
    return {name: call.args[0] for (name, _), call in zip(scripts, run.mock_calls, strict=True)}


def _recipes() -> str:
    columns = [resolve(**given).flags for given in _RECIPES.values()]
    rows = [
        [f"`--{name}`", *(as_text(c[name]) * (c[name] != field.default) for c in columns)]
        for name, field in train_fields().items()
        if name not in ("task", "objects") and any(c[name] != field.default for c in columns)
    ]
    return _table(["Flag", *_RECIPES], rows)


def build() -> str:
    """The page."""
    parts = [_OPENING]
    for name, command in commands().items():
        parts.append(f"## `{name}`\n\n{command.usage.splitlines()[0]}\n")
        for heading, flags in command.sections().items():
            rows = [[f"`--{f}`", re.sub(r"--\w+(=\w+)?", r"`\g<0>`", t)] for f, t in flags.items()]
            parts += [f"**{heading}**\n"] * bool(heading) + [_table(["Flag", "Meaning"], rows)]
    return "\n".join([*parts, _ABOUT_RECIPES, _recipes()])


if __name__ == "__main__":
    (ROOT / "docs/flags.md").write_text(build(), encoding="utf-8")
