"""Writes the deployed policy as ONNX, with its normalizer, adapter and action scaling inside.

    rma2-export --workdir=runs/peg --out=peg.onnx
    rma2-export --pretrained=real_pick --controller --image_size=848x480 --out=pick.onnx

The file's metadata gives the units, the joint order, the rate and the layout of every input.
"""

import re

from absl import flags

from rma2_jax.bin.cli import Command
from rma2_jax.deployment import export
from rma2_jax.errors import InputError


def main() -> None:
    """Runs `rma2-export`."""
    command = Command(__doc__, simulates=False)
    command.add_run()
    command.add_pretrained()
    command.add_path("out", "The file to write. Required.")
    text = "The whole controller, from raw joints and depth to safe joint targets."
    flags.DEFINE_bool("controller", False, text, command.flags)
    command.add_path("image_size", "With --controller, your images' size. Default: 640x480.")
    command.add_camera_pose()
    command.add_task_settings(training=False)

    def job() -> str:
        given, size = command.flags, command.flags.image_size or "640x480"
        common = command.trained, (out := command.output("out")), command.settings
        if not re.fullmatch(r"\d{1,9}x\d{1,9}", size):
            raise InputError(f"--image_size={size} must be a width and a height, as in 640x480")
        if given.controller:
            export.write_controller(*common, [*map(int, size.split("x"))], command.camera_pose)
        elif given.image_size or given.camera_pose:
            raise InputError("--image_size and --camera_pose need --controller")
        else:
            export.write(*common)
        return f"{out}: {out.stat().st_size / 1e6:.1f} MB"

    command.run(job)


if __name__ == "__main__":
    main()
