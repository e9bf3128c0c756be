"""Self-play beside its baselines and ablations, at equal steps, on one block with orientation.

    python experiments/ablations.py --out=experiments/results/ablations

Run again, it skips what is finished and resumes the rest. Alice's steps count.
"""

import argparse
import json
from pathlib import Path

import rma2_jax
from rma2_jax.evaluation.intervals import pooled, wilson_interval
from rma2_jax.runs import workdir

VARIANTS = {
    "self_play": {},
    "fixed": {"goals": "fixed"},
    "curriculum": {"goals": "curriculum"},
    "no_abc": {"abc_weight": 0},
    "no_filter": {"demonstrations": "all"},
    "no_clipping": {"abc_clip": 0},
    "one_goal": {"goals_per_episode": 1},
}
HOLDOUTS = ("push", "pick_and_place", "flip")


def _cell(paths: list[Path]) -> str:
    if not paths:
        return "–"
    solved, tried = pooled(json.loads(path.read_bytes()) for path in paths)
    low, high = (100 * bound for bound in wilson_interval(solved, tried))
    return f"{100 * solved / tried:.1f} ({low:.1f}–{high:.1f}) ×{len(paths)}"


def table(out: Path) -> str:
    """Success in %, with its interval and the number of seeds."""
    rows = [["Variant", *HOLDOUTS], ["---"] * (1 + len(HOLDOUTS))]
    for name in VARIANTS:
        rows.append([name, *(_cell(list(out.glob(f"{name}_seed*_{h}.json"))) for h in HOLDOUTS)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main() -> None:
    """Trains and evaluates what is missing."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder of result files")
    parser.add_argument("--workdir", type=Path, default=Path("runs/ablations"))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--steps", type=int, default=1_500_000)
    parser.add_argument("--episodes", type=int, default=1000)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name, seed in ((name, seed) for seed in args.seeds for name in args.variants):
        for holdout in HOLDOUTS:
            if not (path := args.out / f"{name}_seed{seed}_{holdout}.json").exists():
                settings = {"steps": args.steps, "seed": seed, "eval_episodes": 1, **VARIANTS[name]}
                run = rma2_jax.train(
                    args.workdir / f"{name}_seed{seed}", task="rearrange", **settings
                )
                workdir.write_json(path, run.evaluate(args.episodes, holdout=holdout))
    (args.out / "table.md").write_text(text := table(args.out), encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
