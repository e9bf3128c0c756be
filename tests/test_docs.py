"""The manual's commands and code run, its links lead somewhere, and its built pages are current."""

import importlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from conftest import TINY

from rma2_jax.bin import cli
from rma2_jax.training.config import resolve

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"(<!-- needs: [^\n]+ -->\n)?```(sh|python)\n(.*?)```", re.DOTALL)
MODULES = {"eval": "evaluate", "setup-maniskill2": "setup_maniskill2"}
# Later flags win, so these shrink any command. A training on the cube then matches `tiny_run`.
SMALLER = {
    "train": TINY,
    "eval": ["--episodes=4"],
    "render": ["--episodes=1", "--search=4", "--width=160"],
}


def blocks(page):
    """Each block's language and text, and whether a test can run it."""
    for needs, language, text in BLOCK.findall(page.read_text()):
        yield language, text, not needs and page.name != "results.md"


def commands(text):
    for line in text.replace("\\\n", " ").splitlines():
        if words := shlex.split(line, comments=True):
            yield words


def binary(program):
    name = program.removeprefix("rma2-")
    return name, importlib.import_module(f"rma2_jax.bin.{MODULES.get(name, name)}")


@pytest.fixture(scope="module")
def clone(tiny_run, tmp_path_factory):
    """A folder in which the tutorial's first command has been run."""
    folder = tmp_path_factory.mktemp("clone")
    shutil.copytree(tiny_run, folder / "runs/demo")
    (folder / "experiments").symlink_to(ROOT / "experiments")
    return folder


RUNNABLE = [page for page in PAGES if any(runs for *_, runs in blocks(page))]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.stem)
def test_a_pages_blocks_run_in_order(page, clone, call, monkeypatch, registry):
    monkeypatch.chdir(clone)
    if not Path("parts").exists():  # The tutorial makes that folder for the other pages.
        exec(next(t for kind, t, _ in blocks(ROOT / "docs/tutorial.md") if kind == "python"), {})
    variables = {"__name__": "page"}
    for language, text, runs in blocks(page):
        if runs and language == "python":
            exec(compile(text, page.name, "exec"), variables)
        for program, *arguments in commands(text) if runs and language == "sh" else ():
            name, module = binary(program)
            printed = call(module, *arguments, *SMALLER.get(name, ()))
            shown = re.search(rf"{re.escape(text)}```\n\n```text\n(.*?)```", page.read_text(), re.S)
            assert printed == shown[1] if shown else printed.strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_that_cannot_run_here_have_real_flags_and_files(page, call, monkeypatch):
    def parse(command, job):
        command.flags(sys.argv)
        if "train" in command.usage.split()[0].lower() and "teacher" not in command.flags:
            resolve(**command.settings | {"objects": None})

    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(cli.Command, "run", parse)
    for language, text, runs in blocks(page):
        if language == "python":
            compile(text, page.name, "exec")
        for program, *arguments in commands(text) if language == "sh" and not runs else ():
            if program.startswith("rma2-"):
                call(binary(program)[1], *arguments)
            elif program in ("python", "sbatch"):
                assert Path(arguments[0]).is_file()
            elif program == "make":
                assert f"\n{arguments[0]}:" in Path("Makefile").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("name", ["flags", "results"])
def test_a_built_page_is_what_its_script_gives(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    built = importlib.import_module(f"{name}_page").build()
    assert (ROOT / f"docs/{name}.md").read_text() == built, f"run experiments/{name}_page.py"


def test_only_the_readme_repeats_a_success_rate():
    rate = re.compile(r"\d+\.\d%? \(\d+\.\d–\d+\.\d\)")
    found = {page.name: set(rate.findall(page.read_text())) for page in PAGES}
    assert set() < found.pop("README.md") <= found.pop("results.md")
    assert not any(found.values())
