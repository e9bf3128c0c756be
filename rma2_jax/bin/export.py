"""Writes the deployed policy as ONNX, with its normalizer, adapter and action scaling inside.

    rma2-export --workdir=runs/peg --out=peg.onnx

The file's metadata gives the units, the joint order, the rate and the layout of every input.
"""

from rma2_jax.bin.cli import Command
from rma2_jax.deployment import export


def main() -> None:
    """Runs `rma2-export`."""
    command = Command(__doc__, simulates=False)
    command.add_run()
    command.add_pretrained()
    command.add_path("out", "The file to write. Required.")
    command.add_task_settings(training=False)

    def job() -> str:
        export.write(command.trained, out := command.output("out"), command.settings)
        return f"{out}: {out.stat().st_size / 1e6:.1f} MB"

    command.run(job)


if __name__ == "__main__":
    main()
