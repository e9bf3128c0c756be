"""Runs a policy on a Franka. It moves home slowly, asks before it starts, and logs every step.

    rma2-deploy --pretrained=real_pick --address=HOST --sensors=sensors.py --goal=0.55,0,0.25

Ctrl-C, or a reading that is late or wrong, brings the arm to rest. Try --dry_run first.
"""

from rma2_jax.bin.cli import Command
from rma2_jax.deployment.controller import Controller
from rma2_jax.driver import trial
from rma2_jax.errors import extra


def main() -> None:
    """Runs `rma2-deploy`."""
    command = Command(__doc__, simulates=False)
    command.add_run()
    command.add_pretrained()
    command.add_path("sensors", "A Python file whose read() gives depth or the object's position.")
    command.add_camera_pose()
    command.add_path("log", "The file for each step's JSON. Default: deploy-DATE-TIME.jsonl.")
    command.add_settings(trial.DeployConfig)

    def job() -> str:
        config = trial.DeployConfig.of(command.settings)
        extra("franky")
        file = command.path("sensors") if command.flags.sensors else None
        log = command.output("log") if command.flags.log else None
        return trial.run(Controller(command.trained, {}, command.camera_pose), config, file, log)

    command.run(job)


if __name__ == "__main__":
    main()
