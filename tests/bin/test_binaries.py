"""The binaries, as users call them."""

import dataclasses
import json
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import chex
import numpy as np
import pytest
import trimesh
from conftest import TINY, command, rows, run_binary, snapshot
from tensorboardX.proto.event_pb2 import Event

import rma2_jax
from rma2_jax.bin import adapt, evaluate, export, objects, render, setup_maniskill2, train
from rma2_jax.bin import report as reporter
from rma2_jax.runs import checkpoints, records, workdir
from rma2_jax.runs.schema import Progress
from rma2_jax.training import trainer

ROOT = Path(__file__).parents[2]


def events(folder):
    (path,) = folder.iterdir()
    data = path.read_bytes()
    while data:
        (size,) = struct.unpack_from("<Q", data)
        yield Event.FromString(data[12 : 12 + size])
        data = data[16 + size :]


def test_training_leaves_the_documented_files(tiny_run):
    report, logged = json.loads((tiny_run / "eval.json").read_text()), rows(tiny_run)
    assert report["episodes"] == report["per_object"]["cube"]["episodes"] == 4
    assert report["success_ci95"][0] <= report["success_rate"] < report["success_ci95"][1]
    assert (report["deployed"], report["ranges"], report["solver"]) == (True, "test", "reference")
    assert [row["phase"] for row in logged] == ["teacher"] * 2 + ["adapter"] * 2
    assert (np.diff([row["wall_time"] for row in logged]) > 0).all()
    assert {"step", "reward/reach", "ppo/kl", "time/simulate", "time/learn"} < set(logged[0])
    assert "--steps=700\n" in (tiny_run / "config.flags").read_text()
    stored = json.loads((tiny_run / "checkpoints/4/_CHECKPOINT_METADATA").read_text())
    assert stored["custom_metadata"]["versions"]["numpy"] == np.__version__
    plotted = [
        (event.step, value.simple_value)
        for event in events(tiny_run / "tensorboard/teacher")
        for value in event.summary.value
        if value.tag == "ppo/kl"
    ]
    assert plotted == [(row["step"], pytest.approx(row["ppo/kl"])) for row in logged[:2]]


def test_a_fresh_process_repeats_the_evaluation_from_the_checkpoint_alone(tiny_run, tmp_path):
    shutil.copytree(tiny_run / "checkpoints", tmp_path / "checkpoints")
    output = tmp_path / "again.json"
    result = run_binary("evaluate", f"--workdir={tmp_path}", "--episodes=4", f"--json={output}")
    assert "4 episodes of cube, test ranges, deployed" in result.stdout, result.stderr
    assert output.read_text() == (tiny_run / "eval.json").read_text()


def test_a_finished_run_is_left_as_it_is(copied_run, call):
    before = snapshot(copied_run)
    call(
        train, f"--workdir={copied_run}", f"--flagfile={copied_run}/config.flags", "--num_workers=1"
    )
    assert snapshot(copied_run) == before


def test_any_path_works_and_a_flagfile_of_the_users_stays(tiny_run, tmp_path, monkeypatch, capsys):
    run = tmp_path / "hidden=[64,64]" / "é *?#%20|:{a}\\'.orbax-checkpoint-tmp"
    run.mkdir(parents=True)
    (run / "config.flags").write_text(mine := "\n".join(["# My notes", *TINY]))
    monkeypatch.setattr(sys, "argv", ["rma2", f"--workdir={run}", f"--flagfile={run}/config.flags"])
    for _ in range(2):
        train.main()
        assert "1 object, 4 cm long, 64 g\n" in capsys.readouterr().err
    chex.assert_trees_all_equal(*(checkpoints.require(r).arrays for r in (run, tiny_run)))
    assert (run / "config.flags").read_text() == mine
    assert records.read_flags(run) == records.read_flags(tiny_run)
    with pytest.raises(rma2_jax.InputError, match="belongs to the run"):
        rma2_jax.load(run).export(run / "resolved.flags")


def test_adapt_keeps_the_teacher_and_trains_a_new_adapter(tiny_run, tmp_path, call):
    flags = (f"--workdir={tmp_path}", f"--teacher={tiny_run}", "--method=no_va")
    assert call(adapt, *flags) == call(adapt, *flags)
    old, new = (checkpoints.require(folder).arrays for folder in (tiny_run, tmp_path))
    for name in old:
        if not name.startswith("adapter"):
            np.testing.assert_array_equal(old[name], new[name])
    assert any("-cnn" in name for name in old) and not any("-cnn" in name for name in new)
    assert [row["phase"] for row in rows(tmp_path)] == ["adapter"] * 2


def test_the_teacher_is_evaluated_on_objects_that_it_never_saw(tiny_run, tmp_path, call):
    flags = (
        "--objects=shapes",
        "--holdout=objects",
        "--oracle",
        "--ranges=nominal",
        "--episodes=2",
    )
    printed = call(evaluate, f"--workdir={tiny_run}", *flags, f"--json={tmp_path}/r.json")
    assert "held-out shapes, nominal ranges, not deployed" in printed
    assert set(json.loads((tmp_path / "r.json").read_text())["per_object"]) == {
        "block_6",
        "block_7",
    }


def test_own_meshes_with_a_one_phase_method(tmp_path, call, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my parts").mkdir()
    trimesh.creation.box((30, 40, 50)).export("my parts/<b>é.stl")
    flags = ("--workdir=run", "--objects=my parts", "--object_scale=0.001", "--method=dr", *TINY)
    assert "deployed" in call(train, *flags)
    assert list(json.loads(Path("run/eval.json").read_text())["per_object"]) == ["<b>é"]
    trimesh.creation.box((30, 40, 60)).export("my parts/<b>é.stl")
    with pytest.raises(SystemExit, match="have changed"):
        call(train, *flags)


def test_a_policy_that_acts_on_depth_trains_across_a_change_of_solver(tmp_path, call):
    flags = (f"--workdir={tmp_path}", "--task=peg", "--method=dr_vision", "--final_share=0.5")
    assert "4 episodes of peg, test ranges, deployed" in call(train, *flags, *TINY)
    assert [row["phase"] for row in rows(tmp_path)] == ["teacher"] * 2
    assert any("actor-params-cnn" in name for name in checkpoints.require(tmp_path).arrays)
    with pytest.raises(SystemExit, match="can judge only pick"):
        call(evaluate, f"--workdir={tmp_path}", "--backend=maniskill2")


@pytest.mark.parametrize("flagfile", sorted(ROOT.glob("experiments/*.flags")), ids=lambda p: p.name)
def test_flagfiles_are_valid(flagfile, call, monkeypatch):
    def reached(_, config, *__):
        raise SystemExit(config)

    monkeypatch.setattr(trainer, "train", reached)
    with pytest.raises(SystemExit) as stop:
        call(train, "--workdir=unused", f"--flagfile={flagfile}")
    assert f"--objects={stop.value.code.env.objects}\n" in flagfile.read_text()


@pytest.mark.parametrize(
    ("binary", "flags", "message"),
    [
        (train, "--workdir=new --task=juggle", "--task=juggle; choose from pick"),
        (train, "--workdir=new --method=sac", "choose from rma2, no_va"),
        (train, "--workdir=new --objects=ycbb", "choose from cube, shapes, assorted, ycb"),
        (train, "--workdir=new --objects=empty", "empty holds no mesh"),
        (train, "--workdir=new --task=peg --objects=empty", "--objects=empty; choose from peg"),
        (train, "--workdir=new --task=peg --object_scale=2", "sizes its own objects"),
        (train, "--workdir=new --task=faucet --objects=ycb", "choose from faucets, or give a"),
        (train, "--workdir=new --task=faucet --objects=empty", "holds no PartNet-Mobility model"),
        (train, "--workdir=new --adr_narrow=0.9", "is above --adr_widen"),
        (train, "--workdir=new --num_objects=2", "--num_objects needs --task=rearrange"),
        (train, "--workdir=new --task=rearrange --num_objects=11", "out of range: 1 to 10"),
        (train, "--workdir=new --task=peg --goals=self_play", "needs --task=pick or"),
        (train, "--workdir=new --goals=curriculum", "needs --task=rearrange"),
        (train, "--workdir=new --goals=self_play --method=dr_vision", "needs --abc_weight=0"),
        (train, "--workdir=new --method=adr --focus=0.5", "choose one"),
        (train, "--workdir=new --init=peg", "is a run of peg"),
        (train, "--workdir=new --init=pick_ycb --hidden=64", "has other networks"),
        (train, "--workdir=new --init=empty", "empty holds no checkpoint"),
        (evaluate, "--workdir=run --holdout=push", "needs a run of rearrange"),
        (evaluate, "--workdir=run --phase=3", "needs a run with --tuning_steps"),
        (train, "--workdir=new --steps=0", "--steps=0 is out of range"),
        (train, "--workdir=new --discount=nan", "--discount=nan is out of range"),
        (train, "--workdir=new --hidden=64,0", "--hidden=64,0 is out of range"),
        (train, "--workdir=new --num_envs=many", "--num_envs=many"),
        (train, "--workdir=new --num_workers=0", "--num_workers=0"),
        (train, "--workdir=new --min_std=0.9", "must be below --initial_std"),
        (train, "--workdir=new --object_scale=1000", "is 40 m long"),
        (train, "--workdir=new --stpes=5", "Did you mean: steps"),
        (train, "--workdir=new --flagfile=absent", "absent"),
        (train, "--workdir=new cube", "unexpected argument cube"),
        (train, "--workdir=new --physics_hz=50", "no multiple of 20"),
        (train, "--workdir=new --backend=maniskill2", "give both"),
        (train, "--workdir=new --backend=maniskill2 --env_id=X --method=rma2", "plain PPO"),
        (evaluate, "--pretrained=pick", "choose from faucet, peg, pick_cube, pick_ycb, real_peg"),
        (evaluate, "--workdir=run --backend=maniskill2 --ranges=test", "does not randomize"),
        (train, "", "--workdir is required"),
        (train, "--workdir=run/eval.json", "is not a folder"),
        (train, "--workdir=foreign", "holds metrics.jsonl but no checkpoint"),
        (
            train,
            f"--workdir=run {' '.join(TINY)} --seed=3 --epochs=2",
            "--seed is 0 there, not 3; --epochs is 4 there, not 2",
        ),
        (evaluate, "--workdir=empty", "empty holds no checkpoint"),
        (evaluate, "--workdir=absent", "absent holds no checkpoint"),
        (evaluate, "--workdir=run --episodes=0", "--episodes=0 is out of range"),
        (evaluate, "--workdir=run --ranges=easy", "choose from test, train, nominal"),
        (evaluate, "--workdir=run --holdout=objects", "no held-out split"),
        (evaluate, "--workdir=run --oracle --latent=zero", "contradicts"),
        (evaluate, "--workdir=run --json=absent/r.json", "folder that exists"),
        (evaluate, "--workdir=run --json=run/eval.json", "belongs to the run"),
        (evaluate, "--pretrained=peg --json=empty/../run/metrics.jsonl", "belongs to the run"),
        (export, "--workdir=run --out=run/config.flags", "belongs to the run"),
        (export, "--workdir=run --out=run/checkpoints/4/_CHECKPOINT_METADATA", "belongs to the"),
        (render, "--workdir=run --out=run/checkpoints/4/a.gif", "belongs to the run"),
        (reporter, "run --out=run/tensorboard/a.csv", "belongs to the run"),
        (objects, "cube --json=run/eval.json", "belongs to the run"),
        (objects, "", "give one folder"),
        (objects, "absent", "choose from block, cube"),
        (train, "--workdir=other", "checkpoints/7 is not a checkpoint of rma2-jax"),
        (train, "--workdir=new --num_seeds=64 --num_envs=512", "at most 16,384"),
        (train, "--workdir=new --num_envs=4097", "out of range: 1 to 4,096"),
        (train, "--workdir=new --num_hosts=2", "give all of --coordinator"),
        (train, "--workdir=new --num_hosts=2 --host_index=0 --coordinator=x", "HOST:PORT"),
        (train, "--workdir=new --task_file=absent.py", "is not a file"),
        (render, "--workdir=run --out=a.avi", "must end in .mp4 or .gif"),
        (render, "--workdir=run", "--out is required"),
        (render, "--workdir=run --out=a.gif --self_play", "has no Alice"),
        (render, "--workdir=run --out=a.gif --tiles=17", "out of range: 1 to 16"),
        (export, "--workdir=empty --out=a.onnx", "holds no checkpoint"),
        (export, "--workdir=run --pretrained=peg --out=a.onnx", "not both"),
        (reporter, "empty --out=a.html", "empty holds no run"),
        (reporter, "--out=a.html", "give from 1 to 1,000 runs"),
        (reporter, "run --out=a.pdf", "must end in .html or .csv or .tex"),
        (adapt, "--workdir=new --teacher=empty", "empty holds no checkpoint"),
        (adapt, "--workdir=new --teacher=run --method=no_oe", "choose from rma2, no_va"),
    ],
)
def test_bad_input_names_the_cause_and_changes_no_file(
    copied_run, call, monkeypatch, binary, flags, message
):
    folder = copied_run.parent
    monkeypatch.chdir(folder)
    Path("empty").mkdir()
    Path("foreign").mkdir()
    Path("foreign/metrics.jsonl").write_text("mine")
    Path("other/checkpoints/7").mkdir(parents=True)
    Path("other/checkpoints/7/model.pt").write_text("mine")
    before = snapshot(folder)
    with pytest.raises(SystemExit) as stop:
        call(binary, *flags.split())
    assert message in stop.value.code and "\n" not in stop.value.code
    assert snapshot(folder) == before


def test_a_mistake_exits_non_zero_with_one_line(tmp_path):
    result = subprocess.run(
        command("evaluate", f"--workdir={tmp_path}"), capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)


def test_a_second_trainer_is_refused(copied_run, call):
    with workdir.claim(copied_run), pytest.raises(SystemExit, match="another trainer"):
        call(train, f"--workdir={copied_run}", *TINY)


def test_an_unfinished_run_is_not_passed_off_as_deployed(copied_run, tmp_path, call):
    early = Progress(updates=99, steps={"teacher": 400})
    checkpoints.save(
        copied_run, dataclasses.replace(checkpoints.require(copied_run), progress=early)
    )
    with pytest.raises(SystemExit, match="no adapter yet"):
        call(evaluate, f"--workdir={copied_run}")
    with pytest.raises(SystemExit, match="not fully trained"):
        call(adapt, f"--workdir={tmp_path}/new", f"--teacher={copied_run}")


@pytest.mark.parametrize(
    ("binary", "own", "foreign"),
    [
        (train, "--discount", "--oracle"),
        (adapt, "--teacher", "--discount"),
        (evaluate, "--oracle", "--discount"),
        (render, "--tiles", "--json"),
        (export, "--out", "--num_workers"),
        (reporter, "--out", "--workdir"),
        (objects, "--object_scale", "--workdir"),
        (setup_maniskill2, "--python", "--workdir"),
    ],
)
def test_help_shows_only_the_binarys_own_flags_and_an_example(call, binary, own, foreign):
    text = call(binary, "--help")
    assert "\n    rma2-" in text and f"\n  {own} " in text
    assert foreign not in text and "logtostderr" not in text
