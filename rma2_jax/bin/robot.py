"""Shows how a robot's URDF is understood, and tries a scripted grasp of a cube with it.

    rma2-robot ur5_robotiq_85.urdf --out=ur5.png

It takes panda, a URDF file, or a TOML file that names one and overrides what is found.
"""

import jax
import numpy as np

from rma2_jax.agents.vocabulary import Vocabulary
from rma2_jax.bin.cli import Command
from rma2_jax.descriptions import reader, summary
from rma2_jax.envs.config import EnvConfig
from rma2_jax.errors import InputError
from rma2_jax.evaluation import scripted
from rma2_jax.runs import workdir
from rma2_jax.settings import Settings
from rma2_jax.viewing import diagram


def main() -> None:
    """Runs `rma2-robot`."""
    command = Command(__doc__, simulates=False, arguments=True)
    command.add_path("out", "Also draws the robot and its gripper, to this PNG file.")

    def job() -> str:
        if len(command.arguments) != 1:
            raise InputError("give one URDF or TOML file, or panda; see --help")
        if output := command.flags.out and command.output("out"):
            workdir.check_output(output, ".png")
        print(summary.describe(robot := reader.read(command.arguments[0])), flush=True)
        config = EnvConfig(robot=reader.canonical(command.arguments[0]))
        models = config.read_objects().models
        env = config.build(models, Vocabulary.of(models), Settings(), robot=robot)
        tries = scripted.grasp(env)
        if output:
            episode, state = jax.tree.map(lambda x: x[np.argmax(tries.held)], tries[:2])
            with workdir.replacing(output) as partial:
                diagram.draw(env.task, episode, state).savefig(partial)
        held = f"the scripted grasp held the cube in {tries.held.sum()} of {len(tries.held)} tries"
        advice = ", so training may not work. Check the lines above, and the picture of --out"
        return held + advice * bool(tries.held.mean() < 0.5)

    command.run(job)


if __name__ == "__main__":
    main()
