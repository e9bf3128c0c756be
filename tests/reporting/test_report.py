"""`rma2-report`, on runs whose files are written here."""

import csv
import html
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.figure import Figure

from rma2_jax.bin import report
from rma2_jax.reporting import figures, groups
from rma2_jax.runs import checkpoints

NAME = "=a_b&{x}$\\alpha%#<img src=x onerror=\"document.title='run'\">é"
OBJECT = "<script>document.title='run'</script>"
SHIPPED = json.loads((checkpoints.pretrained("pick_cube") / "eval.json").read_text())


def make_run(folder, seed, solved, method="rma2"):
    folder.mkdir(parents=True)
    (folder / "config.flags").write_text(f"--method={method}\r\n--seed={seed}\r\n--epochs=4\r\n")
    halves = {OBJECT: solved - 50, "A00_0": 50}
    objects = {name: {"success_rate": n / 50, "episodes": 50} for name, n in halves.items()}
    result = {
        "success_rate": solved / 100,
        "episodes": 100,
        "per_object": objects,
        "method": method,
    }
    (folder / "eval.json").write_text(json.dumps(SHIPPED | result))
    lines = [
        json.dumps({"phase": phase, "step": step, "wall_time": step, "success_rate": solved / 100})
        for phase, step in (("teacher", 10), ("teacher", 20), ("adapter", 5))
    ]
    (folder / "metrics.jsonl").write_text("\n".join([*lines, '{"phase": "ada']))


@pytest.fixture
def runs(tmp_path):
    make_run(tmp_path / "runs" / NAME / "seed0", 0, 90)
    make_run(tmp_path / "runs" / NAME / "seed1", 1, 70)
    make_run(tmp_path / "runs/plain", 0, 55, "dr")
    return tmp_path / "runs"


def test_seeds_are_pooled_and_no_name_is_a_formula(runs, call):
    (runs / "plain/notes.json").write_text("[1]")
    (runs / "plain/teacher.json").write_text(
        json.dumps(SHIPPED | {"deployed": False, "latent": "true"})
    )
    call(report, runs, runs / "plain", f"--out={runs}/r.csv")
    with (runs / "r.csv").open(encoding="utf-8-sig") as file:
        table = {
            (row["run"], "not deployed" in row["protocol"]): row for row in csv.DictReader(file)
        }
    assert set(table) == {(f"'{NAME}", False), ("plain", False), ("plain", True)}
    wanted = ("seeds", "episodes", "success_rate", "ci95_low", "ci95_high", "worst_seed")
    assert [float(table[f"'{NAME}", False][k]) for k in wanted] == [
        2,
        200,
        0.8,
        0.7391,
        0.8495,
        0.7,
    ]


def test_a_copy_of_a_run_is_not_another_seed(runs):
    shutil.copytree(runs / "plain", runs / "copy")
    assert sorted(len(group.runs) for group in groups.find([str(runs)])) == [1, 1, 2]


def test_latex_escapes_names(runs, call):
    call(report, runs, f"--out={runs}/r.tex")
    text = (runs / "r.tex").read_text()
    assert r"=a\_b\&\{x\}\$\textbackslash{}alpha\%\#\textless{}img" in text
    assert r"& 2 & 200 & 80.0 (73.9--85.0) \\" in text


def test_a_curve_is_the_mean_of_the_seeds_over_all_phases(runs):
    axes = Figure().add_subplot()
    figures.draw_curves(axes, groups.find([str(runs / NAME)]), "success_rate")
    x, y = axes.lines[0].get_data()
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (x[0], x[-1], band.min(), band.max()) == (10, 25, 0.7, 0.9)
    np.testing.assert_allclose(y, 0.8)


def test_damaged_and_unfinished_runs(runs, call):
    (runs / "plain/eval.json").unlink()
    assert "1 not yet evaluated" in call(report, runs, f"--out={runs}/r.html")
    (runs / "plain/metrics.jsonl").write_text("oops\n")
    with pytest.raises(SystemExit, match=r"line 1 of .*metrics.jsonl is not JSON"):
        call(report, runs, f"--out={runs}/r.html")


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_a_browser_shows_names_as_text(runs, tmp_path, call):
    call(report, runs, "pick_cube", f"--out={tmp_path}/r.html")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--dump-dom"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path}/profile"]
    page = subprocess.check_output(
        ["chromium", *flags, (tmp_path / "r.html").as_uri()], text=True, timeout=120
    )
    assert "<title>rma2-jax report</title>" in page and "<script" not in page
    assert all(f"<td>{html.escape(name, quote=False)}" in page for name in (NAME, OBJECT))
    assert page.count("<img") == page.count('src="data:image/svg') == 4 and 'alt="Heat map"' in page
    differing = page[page.index('id="flags"') : page.index("Those that all runs share")]
    assert "--method" in differing and "--epochs" not in differing
