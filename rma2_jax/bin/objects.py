"""Shows how a folder or a set of objects is understood, as training would read it.

    rma2-objects ~/parts --object_scale=0.001 --json=parts.json

It prints each object's size, mass, convex pieces and files, and then what was skipped and why.
"""

from pathlib import Path

from rma2_jax.assets import object_sets
from rma2_jax.assets.folders import survey
from rma2_jax.bin.cli import Command
from rma2_jax.errors import InputError
from rma2_jax.evaluation.config import EvalConfig
from rma2_jax.runs import workdir


def main() -> None:
    """Runs `rma2-objects`."""
    command = Command(__doc__, simulates=False, arguments=True)
    command.add_settings(EvalConfig, only=["object_scale"])
    command.add_path("json", "Also writes each object's row to this file, in kg and m.")

    def job() -> str:
        if len(command.arguments) != 1:
            raise InputError("give one folder, or the name of a set; see --help")
        output = command.output("json") if command.flags.json else None
        catalogue = object_sets.catalogue_of(command.arguments[0])
        objects = catalogue.canonical(command.arguments[0])
        if output and output.resolve().is_relative_to(objects) and survey.is_index(output):
            raise InputError(f"--json={output} would be read as an index; choose another name")
        inventory = catalogue.read(objects, EvalConfig(**command.settings).object_scale or 1.0)
        if output:
            workdir.write_json(output, inventory.as_json())
        return inventory.listing(Path(objects))

    command.run(job)


if __name__ == "__main__":
    main()
