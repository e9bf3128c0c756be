"""The interpreter that ManiSkill2 runs under. Its NumPy and SAPIEN are too old to share ours."""

import os
import subprocess
import sys
from pathlib import Path

from rma2_jax.assets.sources import cache_folder
from rma2_jax.errors import InputError
from rma2_jax.sim.maniskill import stock

_VARIABLE = "RMA2_MANISKILL2_PYTHON"
_REQUIREMENTS = (f"mani-skill2=={stock.VERSION}", "numpy<1.24", "setuptools<80")


def _provisioned() -> Path:
    return cache_folder() / "maniskill2" / "bin" / "python"


def python() -> Path:
    """The interpreter that `RMA2_MANISKILL2_PYTHON` names, or else the provisioned one."""
    return Path(os.environ.get(_VARIABLE) or _provisioned()).absolute()


def program() -> list[str]:
    """The command line of `stock.py`, isolated from this environment's packages."""
    return [str(python()), "-I", "-W", "ignore", stock.__file__]


def unusable(cause: str) -> InputError:
    """The error for an interpreter that is missing or wrong."""
    return InputError(
        f"{python()} cannot run ManiSkill2: {cause}. Run rma2-setup-maniskill2 to provision an "
        f"interpreter, or point {_VARIABLE} at one. It also needs Debian's libvulkan1, libgl1 and "
        "libglib2.0-0, or their equivalents"
    )


def provision(base: str) -> Path:
    """Makes a virtual environment in the cache from the Python 3.11 `base`, and fills it."""
    uv, target = [sys.executable, "-m", "uv", "--quiet"], _provisioned()
    check = "python", "-c", "import sys; sys.exit(sys.version_info[:2] != (3, 11))"
    if subprocess.run([*uv, "run", "--no-project", "--python", base, *check]).returncode:
        raise InputError(f"--python={base} is not Python 3.11, the last that SAPIEN 2 supports")
    for command in (
        [*uv, "venv", "--no-project", "--allow-existing", "--python", base, str(target.parents[1])],
        [*uv, "pip", "install", "--python", str(target), "pip", *_REQUIREMENTS],
    ):
        if subprocess.run(command).returncode:
            raise InputError(f"provisioning failed at: {' '.join(command)}")
    return target
