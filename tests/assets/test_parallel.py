"""Filling the cache on every core."""

import os

import loky
import pytest
import trimesh

from rma2_jax.assets import parallel
from rma2_jax.assets.object_sets import RIGID
from rma2_jax.errors import InputError


@pytest.mark.parametrize("slow", [False, True])
def test_only_slow_jobs_start_processes(tmp_path, monkeypatch, slow):
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    monkeypatch.setattr(parallel, "_START_SECONDS", 1e6)
    paths = [tmp_path / name for name in "abc"]
    parallel.for_each(lambda p: p.write_text(str(os.getpid())), [(p,) for p in paths], "", slow)
    assert {int(path.read_text()) == os.getpid() for path in paths} == {not slow}


def test_several_processes_give_what_one_does_and_name_a_bad_file(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel, "_START_SECONDS", 0)
    (parts := tmp_path / "parts").mkdir()
    for side in (2, 3, 4):
        trimesh.creation.box([side / 100] * 3).export(parts / f"{side}.stl")

    def pieces(cores):
        monkeypatch.setattr(loky, "cpu_count", lambda: cores)
        monkeypatch.setenv("RMA2_CACHE", str(tmp_path / f"cache{cores}"))
        models = RIGID.read(str(parts)).models
        assert [m.geometry.volume for m in models] == pytest.approx([8e-6, 27e-6, 64e-6])
        return [model.path.with_suffix(".obj").read_text() for model in models]

    assert pieces(2) == pieces(1)
    for name in ("huge", "huger"):
        trimesh.creation.box([40, 40, 40 + len(name)]).export(parts / f"{name}.stl")
    with pytest.raises(InputError, match=r"huge \(.* is 44 m long"):
        pieces(2)
