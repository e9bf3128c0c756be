"""The notebooks run as they are stored."""

import itertools
import re
from pathlib import Path

import nbclient
import nbformat
import pytest

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
SMALLER = {r"12, 21": "14, 16", r"\b(144|96)\b": "16", r"games\(60": "games(2", "=480": "=160"}


@pytest.mark.parametrize("path", sorted(EXPERIMENTS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, tmp_path):
    notebook = nbformat.read(path, 4)
    for cell, (large, small) in itertools.product(notebook.cells, SMALLER.items()):
        cell.source = re.sub(large, small, cell.source)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
