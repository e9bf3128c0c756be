"""Evaluates a run's newest checkpoint: by default the deployed policy, on the test ranges.

    rma2-eval --workdir=runs/cube --episodes=2000 --json=result.json
    rma2-eval --pretrained=pick_cube --backend=maniskill2
    rma2-eval --pretrained=real_pick --backend=mujoco

It prints one line. Flags that are not given follow the run, or the test protocol.
"""

from absl import flags

from rma2_jax.bin.cli import Command
from rma2_jax.errors import InputError
from rma2_jax.evaluation import evaluator
from rma2_jax.evaluation.config import EvalConfig
from rma2_jax.referee import trials
from rma2_jax.runs import workdir


def main() -> None:
    """Runs `rma2-eval`."""
    command = Command(__doc__)
    command.add_pretrained()
    command.add_settings(EvalConfig)
    command.add_task_settings(training=False)
    command.add_path("json", "Writes the full report, with results per object, to this file.")
    flags.DEFINE_bool("oracle", False, "The teacher: short for --latent=true.", command.flags)

    def job() -> str:
        given = command.settings
        if command.flags.oracle and given.setdefault("latent", "true") != "true":
            raise InputError(f"--oracle contradicts --latent={given['latent']}")
        output = command.output("json") if command.flags.json else None
        report = trials.evaluate(command.trained, given, command.num_workers)
        if output:
            workdir.write_json(output, report)
        return evaluator.describe(report)

    command.run(job)


if __name__ == "__main__":
    main()
