"""The notebooks' cells run in order, on fewer episodes and smaller pictures, and draw."""

import io
import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

NOTEBOOKS = sorted(Path(__file__).parents[2].glob("experiments/*.ipynb"))
SMALLER = {r"12, 21": "14, 16", r"\b(144|96)\b": "16", r"games\(60": "games(2", "=480": "=160"}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    variables, pictures = {}, []
    for cell in json.loads(path.read_text())["cells"]:
        source = "".join(cell["source"]) * (cell["cell_type"] == "code")
        for large, small in SMALLER.items():
            source = re.sub(large, small, source)
        exec(compile(source, path.name, "exec"), variables)
        for figure in map(plt.figure, plt.get_fignums()):
            figure.savefig(picture := io.BytesIO(), format="png", dpi=30)
            pictures.append(picture.getvalue())
        plt.close("all")
    assert sum(picture.startswith(b"\x89PNG") for picture in pictures) >= 2
