"""Installs stock ManiSkill2 under an interpreter of its own, in the cache folder.

    rma2-setup-maniskill2

It prints the path of that interpreter.
"""

from absl import flags

from rma2_jax.bin.cli import Command
from rma2_jax.sim.maniskill import interpreter
from rma2_jax.sim.maniskill.simulator import Spec


def main() -> None:
    """Runs `rma2-setup-maniskill2`."""
    command = Command(__doc__, simulates=False)
    flags.DEFINE_string("python", "3.11", "A Python 3.11, or uv finds one.", command.flags)

    def job() -> str:
        provisioned = interpreter.provision(command.flags.python)
        _ = Spec("PickCube-v0", {}).sizes
        return f"ManiSkill2 runs under {provisioned}"

    command.run(job)


if __name__ == "__main__":
    main()
