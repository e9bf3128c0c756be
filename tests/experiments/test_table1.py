"""The command behind Table 1."""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from rma2_jax.training.config import resolve


@pytest.fixture
def table1(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments")
    return importlib.import_module("table1")


def report(rate, episodes=100, **per_object):
    objects = {name: {"success_rate": r, "episodes": 10} for name, r in per_object.items()}
    return {"success_rate": rate, "episodes": episodes, "per_object": objects}


def test_every_method_gets_the_same_steps(table1):
    recipe = resolve(steps=800, adapter_steps=50, tuning_steps=150)
    assert table1.budget_flags(recipe, "adr", 100) == ["--steps=100"]
    assert table1.budget_flags(recipe, "rma2", 100) == [
        "--steps=80",
        "--adapter_steps=5",
        "--tuning_steps=15",
    ]


def test_it_shares_teachers_and_goes_on_after_a_stop(table1, tmp_path, monkeypatch, capsys):
    """The binaries are replaced by a recorder here. They have their own tests."""
    calls = []

    def record(binary, *arguments):
        flags = dict(argument[2:].partition("=")[::2] for argument in arguments)
        calls.append((binary, Path(flags["workdir"]).name, "oracle" in flags))
        if len(calls) == 7:
            raise KeyboardInterrupt
        if binary == "evaluate":
            Path(flags["json"]).write_text(json.dumps(report(0.5)))

    monkeypatch.setattr(table1, "_run", record)
    argv = [
        "table1",
        f"--out={tmp_path}",
        "--tasks",
        "peg",
        "--methods",
        "rma2",
        "oracle",
        "no_oe",
        "no_va",
    ]
    monkeypatch.setattr(sys, "argv", argv)
    with pytest.raises(KeyboardInterrupt):
        table1.main()
    assert ("evaluate", "rma2_seed0", True) in calls
    table1.main()
    assert [call[:2] for call in calls[7:]] == [
        ("train", "rma2_seed0"),
        ("adapt", "no_va_seed0"),
        ("evaluate", "no_va_seed0"),
    ]
    assert (
        "| `no_va` | – [68.1] | – [87.5] | – [47.0] | 50.0 (40.4–59.6) ×1 [48.4] |"
        in capsys.readouterr().out
    )
    argv.append("--steps=5")
    with pytest.raises(SystemExit, match="holds results for"):
        table1.main()


def test_seeds_are_pooled_and_egad_is_binned_by_its_names(table1, tmp_path):
    reports = [report(0.8, A00_0=1.0, E04_1=0.5, Z25_0=0.1, F10_0=0.3), report(0.6, 300, A00_0=0.0)]
    for column in ("egad", "ycb"):
        (tmp_path / column).mkdir()
        for seed, content in enumerate(reports):
            (tmp_path / column / f"rma2_seed{seed}.json").write_text(json.dumps(content))
    assert "65.0 (60.2–69.5) ×2" in table1.tables.write(tmp_path)
    grid = table1.tables.egad_grid(table1.tables.by_object(reports))
    assert (grid[0, 0], grid[4, 4], grid[1, 2], np.isfinite(grid).sum()) == (50, 10, 30, 3)
    assert "| A00_0 | 50 |" in (tmp_path / "ycb.md").read_text()
    assert (tmp_path / "egad.png").read_bytes().startswith(b"\x89PNG")


def test_a_method_that_the_paper_lacks_gets_a_row(table1, tmp_path, monkeypatch):
    monkeypatch.setitem(table1.METHODS, "new", table1.METHODS["dr"])
    (tmp_path / "peg").mkdir()
    (tmp_path / "peg/new_seed0.json").write_text(json.dumps(report(0.5)))
    assert "| `new` | – | – | – | 50.0 (40.4–59.6) ×1 |" in table1.tables.write(tmp_path)
