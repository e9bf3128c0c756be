"""Writes a video of test episodes: the scene, the goal, the wrist depth image and the outcome.

    rma2-render --pretrained=peg --out=peg.mp4
    rma2-render --workdir=runs/ycb --out=failures.gif --failures --episodes=9 --tiles=9

It needs no display and no Vulkan.
"""

from rma2_jax.bin.cli import Command
from rma2_jax.evaluation.config import EvalConfig
from rma2_jax.settings import fields_of
from rma2_jax.viewing import video


def main() -> None:
    """Runs `rma2-render`."""
    command = Command(__doc__)
    command.add_pretrained()
    command.add_path("out", "The file to write: .mp4 or .gif. Required.")
    command.add_settings(video.VideoConfig)
    command.add_settings(EvalConfig, only=fields_of(EvalConfig).keys() - {"backend"})
    command.add_task_settings(training=False)

    def job() -> str:
        out = command.output("out")
        return video.render(command.trained, out, command.settings, command.num_workers)

    command.run(job)


if __name__ == "__main__":
    main()
