"""Trains every phase of a method, then evaluates it. The same command again resumes.

    rma2-train --workdir=runs/cube --task=pick --objects=cube

The defaults below are for picking objects. The cube, shapes and the other tasks have their own.
A run's resolved flags are in its config.flags.
"""

from rma2_jax.bin.cli import Command
from rma2_jax.evaluation import evaluator
from rma2_jax.training import config, trainer


def main() -> None:
    """Runs `rma2-train`."""
    command = Command(__doc__)
    command.add_training()
    text = "Trains so many seeds together, from --seed up, each in WORKDIR/seedN."
    command.add_count("num_seeds", text, trainer.MAX_SEEDS)
    for group in config.GROUPS:
        command.add_settings(group)
    command.add_task_settings(training=True)

    def job() -> str:
        own = {"task": command.own_tasks[0]} if command.own_tasks else {}
        settings, workdir = config.resolve(**own | command.settings), command.path("workdir")
        if (count := command.flags.num_seeds or 1) > 1:
            reports = trainer.train_seeds(workdir, settings, count, command.resources)
            return "\n".join(f"{run}: {evaluator.describe(r)}" for run, r in reports.items())
        report = trainer.train(workdir, settings, command.resources)
        return evaluator.describe(report) if report else ""

    command.run(job)


if __name__ == "__main__":
    main()
