"""Trains every phase of a method, then evaluates it. The same command again resumes.

    rma2-train --workdir=runs/cube --task=pick --objects=cube

The defaults below are for picking objects. The cube, shapes, the peg and faucets have their own.
A run's resolved flags are in its config.flags.
"""

from rma2_jax.bin.cli import Command
from rma2_jax.training import config, evaluation, recipes, trainer


def main() -> None:
    """Runs `rma2-train`."""
    command = Command(__doc__)
    command.add_settings(config.Config)

    def job() -> str:
        settings = recipes.resolve(**command.settings)
        report = trainer.train(command.path("workdir"), settings, command.num_workers)
        return evaluation.describe(report)

    command.run(job)


if __name__ == "__main__":
    main()
