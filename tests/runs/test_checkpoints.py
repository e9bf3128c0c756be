"""A checkpoint that is damaged, unreadable or too new loses nothing."""

import dataclasses
import errno
import fcntl
import json
import os
import shutil
from pathlib import Path

import chex
import numpy as np
import pytest
from conftest import TINY, snapshot

from rma2_jax.bin import train
from rma2_jax.errors import InputError
from rma2_jax.runs import checkpoints, schema, workdir


def largest_file(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=os.path.getsize)


@pytest.mark.parametrize("harm", ["flip", "truncate", "metadata"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(copied_run, caplog, harm):
    newest = copied_run / "checkpoints/4"
    path = newest / "_CHECKPOINT_METADATA" if harm == "metadata" else largest_file(newest)
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data if harm == "flip" else data[:100])
    assert checkpoints.require(copied_run).progress.updates == 2
    assert "checkpoints/4 is damaged" in caplog.text


def test_training_mends_a_damaged_run_unless_no_checkpoint_is_sound(copied_run, tiny_run, call):
    largest_file(copied_run / "checkpoints/4").unlink()
    remains = list(snapshot(copied_run / "checkpoints/4").values())
    call(train, f"--workdir={copied_run}", *TINY)
    assert sorted(map(repr, snapshot(copied_run / "checkpoints/4.damaged").values())) == sorted(
        map(repr, remains)
    )
    chex.assert_trees_all_equal(*(checkpoints.require(r).arrays for r in (copied_run, tiny_run)))
    for folder in copied_run.glob("checkpoints/?"):
        largest_file(folder).unlink()
    before = snapshot(copied_run)
    with pytest.raises(SystemExit, match="no sound checkpoint"):
        call(train, f"--workdir={copied_run}", *TINY)
    assert snapshot(copied_run) == before


@pytest.mark.parametrize(
    ("module", "name", "error", "cause"),
    [
        (checkpoints.ocp, "load_checkpointables", MemoryError("no room"), "MemoryError: no room"),
        (Path, "read_bytes", OSError(errno.EIO, "Input/output error"), "Input/output error"),
        (Path, "iterdir", PermissionError(errno.EACCES, "Permission denied"), "Permission denied"),
        (schema, "Progress", TypeError("an unknown field"), "an unknown field"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_gives_the_cause_and_stays(
    copied_run, call, monkeypatch, module, name, error, cause
):
    def fail(*_, **__):
        raise error

    before = snapshot(copied_run)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=cause) as stop:
        patch.setattr(module, name, fail)
        call(train, f"--workdir={copied_run}", *TINY)
    assert "damaged" not in stop.value.code and snapshot(copied_run) == before


def test_weights_that_are_not_finite_are_never_saved(copied_run):
    before, good = snapshot(copied_run), checkpoints.require(copied_run)
    name = next(name for name in good.arrays if "kernel" in name)
    bad = dataclasses.replace(good, arrays=good.arrays | {name: good.arrays[name] + np.inf})
    with pytest.raises(InputError, match=f"{name} is not finite"):
        checkpoints.save(copied_run, bad)
    assert snapshot(copied_run) == before


def test_half_a_save_does_not_break_the_next(copied_run):
    half = copied_run / "checkpoints/4.orbax-checkpoint-tmp"
    shutil.copytree(copied_run / "checkpoints/2", half)
    checkpoints.save(copied_run, checkpoints.require(copied_run))
    assert sorted(path.name for path in half.parent.iterdir()) == ["2", "4"]


def test_a_newer_format_is_refused_by_name(copied_run):
    path = copied_run / "checkpoints/4/_CHECKPOINT_METADATA"
    stored = json.loads(path.read_text())
    stored["custom_metadata"]["format_version"] = 99
    path.write_text(json.dumps(stored))
    with pytest.raises(InputError, match="checkpoint format 99"):
        checkpoints.load(copied_run)


def test_the_lock_is_one_that_nfs_grants(tmp_path, monkeypatch):
    def as_on_nfs(file, operation, flock=fcntl.flock):
        if fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", as_on_nfs)
    with workdir.claim(tmp_path):
        for _ in range(2):  # The one that is refused must leave the lock in place.
            with pytest.raises(InputError, match="another trainer"), workdir.claim(tmp_path):
                pass
    assert not list(tmp_path.iterdir())


def test_wherever_a_bit_flips_the_checkpoint_is_damaged_or_the_same(tmp_path):
    run = shutil.copytree(
        Path(__file__).parents[1] / "stored/format1/teacher/run", tmp_path / "run"
    )
    good, path, damaged = checkpoints.require(run), largest_file(run / "checkpoints/1/arrays"), 0
    whole = path.read_bytes()
    for place in range(7, len(whole), len(whole) // 12):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :])
        try:
            chex.assert_trees_all_equal(checkpoints.require(run).arrays, good.arrays)
        except InputError as error:
            assert "is damaged" in str(error)
            damaged += 1
    assert damaged > 6
