"""Trains an adapter for another run's teacher, then evaluates it. The same command again resumes.

    rma2-adapt --workdir=runs/cube_blind --teacher=runs/cube --method=no_va

Flags that are not given keep the values of the teacher's run.
"""

import dataclasses

from rma2_jax.bin.cli import Command
from rma2_jax.training import evaluation, trainer
from rma2_jax.training.config import Config


def main() -> None:
    """Runs `rma2-adapt`."""
    command = Command(__doc__)
    command.add_path("teacher", "The workdir of a run whose phase 1 is complete. Required.")
    command.add_training()
    names = [
        field.name
        for field in dataclasses.fields(Config)
        if field.name.startswith(("adapter_", "tuning_"))
    ]
    names += ["method", "seed", "num_envs", "solver", "eval_episodes", "checkpoint_steps"]
    command.add_settings(Config, only=names, defaults=False)

    def job() -> str:
        folders = command.path("workdir"), command.path("teacher")
        report = trainer.adapt(*folders, command.means, **command.settings)
        return evaluation.describe(report) if report else ""

    command.run(job)


if __name__ == "__main__":
    main()
