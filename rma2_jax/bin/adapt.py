"""Trains an adapter for another run's teacher, then evaluates it. The same command again resumes.

    rma2-adapt --workdir=runs/cube_blind --teacher=runs/cube --method=no_va

Flags that are not given keep the values of the teacher's run.
"""

from rma2_jax.bin.cli import Command
from rma2_jax.evaluation import evaluator
from rma2_jax.training import trainer
from rma2_jax.training.config import GROUPS, train_fields


def main() -> None:
    """Runs `rma2-adapt`."""
    command = Command(__doc__)
    command.add_path("teacher", "The workdir of a run whose phase 1 is complete. Required.")
    command.add_training()
    names = [name for name in train_fields() if name.startswith(("adapter_", "tuning_"))]
    names += [
        "method",
        "cameras",
        "seed",
        "num_envs",
        "solver",
        "eval_episodes",
        "checkpoint_steps",
    ]
    for group in GROUPS:
        command.add_settings(group, only=names, defaults=False)

    def job() -> str:
        folders = command.path("workdir"), command.path("teacher")
        report = trainer.adapt(*folders, command.resources, **command.settings)
        return evaluator.describe(report) if report else ""

    command.run(job)


if __name__ == "__main__":
    main()
