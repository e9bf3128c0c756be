"""What the binaries share: settings as flags, short errors, and `--help`."""

import dataclasses
import logging
import re
import sys
import textwrap
import threading
import typing
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags
from tqdm import tqdm

from rma2_jax import runtime
from rma2_jax.bin import hosts, signals
from rma2_jax.errors import InputError, Rma2Error
from rma2_jax.runs import checkpoints, workdir
from rma2_jax.settings import as_text, fields_of, kind_of
from rma2_jax.sim import pool
from rma2_jax.tasks import TASKS, plugins, task_fields
from rma2_jax.training.loop import Resources

_PARSERS: Any = {int: flags.IntegerParser, float: flags.FloatParser, str: flags.ArgumentParser}
_PARSERS[bool] = flags.BooleanParser


class _Value(flags.ArgumentParser[Any]):
    """Reads a setting's number or text, or several of them between commas."""

    def __init__(self, field: dataclasses.Field[Any]) -> None:
        self._one = _PARSERS[kind_of(field)]().parse
        self._many = typing.get_origin(field.type) is tuple

    def parse(self, argument: str) -> Any:
        return tuple(map(self._one, argument.split(","))) if self._many else self._one(argument)


def _unless_orbax(unraisable: Any) -> None:
    """After one read or write has failed, Orbax leaves each of the others to print a traceback."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


class Command:
    """One binary. It has its own set of flags, so `--help` shows no library's."""

    def __init__(self, usage: str | None, simulates: bool = True, arguments: bool = False) -> None:
        self._takes_arguments = arguments
        self.usage, self._groups = usage or "", dict[str, Any]()
        self._for_training: bool | None = None
        self.own_tasks: list[str] = []
        self.flags = flags.FlagValues()
        self.flags.set_gnu_getopt(True)
        if simulates:
            self.add_run()
            text = "Simulator processes. Default: one per core that this process may use."
            self.add_count("num_workers", text, pool.MAX_WORKERS)

    def add_run(self) -> None:
        """Adds the flags that say which run."""
        self.add_path("workdir", "The run's folder.")
        self.add_path("task_file", "A Python file to run, which registers your own task.")

    def add_training(self) -> None:
        """Adds the flags that `resources` reads, and those of several hosts."""
        self.add_path("wandb_project", "Also logs to this Weights & Biases project.")
        hosts.add_flags(self.flags)

    def add_pretrained(self) -> None:
        """Adds the flag that `trained` reads."""
        self.add_path("pretrained", "A shipped policy, in place of --workdir.")

    def add_camera_pose(self) -> None:
        """Adds the flag that `camera_pose` reads."""
        text = "A text file with the 4 x 4 pose of your camera's optical frame in the hand's."
        self.add_path("camera_pose", text)

    def add_path(self, name: str, text: str) -> None:
        """Adds a flag that `path` reads."""
        flags.DEFINE_string(name, None, text, flag_values=self.flags)

    def add_count(self, name: str, text: str, most: int) -> None:
        """Adds a flag for a number from 1."""
        flags.DEFINE_integer(name, None, text, 1, most, flag_values=self.flags)

    def add_settings(
        self, group: Any, only: Collection[str] | None = None, defaults: bool = True
    ) -> None:
        """Adds a flag for each setting of a group, which `settings` reads."""
        for name, field in fields_of(group).items():
            if name in self.flags or not (only is None or name in only):
                continue
            text, bounds = field.metadata["help"], field.metadata["bounds"]
            if choices := field.metadata["of"]:
                text += f" One of: {', '.join(choices)}."
            text += f" From {bounds[0]:,} to {bounds[1]:,}." if bounds else ""
            if defaults and field.default not in (None, "") and field.default is not False:
                text += f" Default: {as_text(field.default)}."
            if kind_of(field) is bool:
                flags.DEFINE_bool(name, None, text, self.flags)
            else:
                flags.DEFINE(_Value(field), name, None, text, self.flags)
            self._groups[name] = group

    def add_task_settings(self, training: bool) -> None:
        """Adds the tasks' own settings, and those of the task file's tasks once it has been run."""
        self._for_training = training
        for entry in TASKS.values():
            self.add_settings(entry.build.Config, task_fields(training), training)

    def path(self, name: str) -> Path:
        """The value of a flag that must name a path."""
        if not (value := self.flags[name].value):
            raise InputError(f"--{name} is required; see --help")
        return Path(value).expanduser()

    def output(self, name: str, *suffixes: str) -> Path:
        """The value of a flag that must name a file to write, with one of `suffixes` if any."""
        workdir.check_output(path := self.path(name), *suffixes)
        given = self.flags.task_file if "task_file" in self.flags else None
        if given and path.resolve() == self.path("task_file").resolve():
            raise InputError(f"--{name}={path} is the --task_file; choose another name")
        return path

    @property
    def trained(self) -> Path:
        """The folder that `--workdir` or `--pretrained` names."""
        if (name := self.flags.pretrained) and self.flags.workdir:
            raise InputError("give --workdir or --pretrained, not both")
        return checkpoints.pretrained(name) if name else self.path("workdir")

    @property
    def camera_pose(self) -> np.ndarray | None:
        """A matrix for each camera. The numbers may stand between commas, brackets or spaces."""
        if not self.flags.camera_pose:
            return None
        text = (path := self.path("camera_pose")).read_text("utf-8-sig", "replace")
        try:
            return np.array(re.sub(r"#.*|[][,;]", " ", text).split(), float).reshape(-1, 4, 4)
        except ValueError:
            raise InputError(f"{path} must hold the 16 numbers of a 4 x 4 matrix") from None

    @property
    def resources(self) -> Resources:
        """How to carry out a run."""
        return Resources(self.num_workers, self.flags.wandb_project or "")

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that were given."""
        return {name: self.flags[name].value for name in self._groups if self.flags[name].present}

    @property
    def num_workers(self) -> int:
        """The worker count, or 0 for one per core."""
        return self.flags.num_workers or 0

    def run(self, job: Callable[[], str]) -> None:
        """Parses the command line, and prints what `job` returns or else why it failed."""
        if {"--help", "-h"} & set(sys.argv):
            print(self._help())
            return
        sys.unraisablehook = _unless_orbax
        for library in ("absl", "asyncio"):  # Through these Orbax logs what it also raises.
            logging.getLogger(library).setLevel(logging.CRITICAL)
        logging.basicConfig()  # Importing Orbax may have done so already.
        logging.root.handlers[0].setFormatter(logging.Formatter("warning: %(message)s"))
        try:
            with signals.stoppable(), runtime.standard_numerics():
                self._prepare()
                print(job())
        except (Rma2Error, flags.Error, OSError) as error:
            if jax.distributed.is_initialized():
                signals.leave(f"error: {error}", 1)
            sys.exit(f"error: {error}")

    def _prepare(self) -> None:
        self.flags(sys.argv, known_only=True)  # The task file may add flags.
        runtime.keep_programs()
        tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a quick exit would leak.
        # Every call is awaited at once, so handing it to another thread only adds latency.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        if "coordinator" in self.flags:
            hosts.join(self.flags)
        if "task_file" in self.flags and self.flags.task_file:
            self.own_tasks = plugins.load_task_file(self.path("task_file"))
            if self._for_training is not None:
                self.add_task_settings(self._for_training)
        _, *self.arguments = self.flags(sys.argv)
        if self.arguments and not self._takes_arguments:
            raise InputError(f"unexpected argument {self.arguments[0]}; see --help")

    def sections(self) -> dict[str, dict[str, str]]:
        """Each flag's help, under the heading of its group of settings or under none."""
        sections = {"": {"flagfile": "Reads flags from a file, one per line. Later flags win."}}
        for name in self.flags:
            heading = self._groups[name].__doc__.split("\n")[0] if name in self._groups else ""
            sections.setdefault(heading, {})[name] = self.flags[name].help
        return sections

    def _help(self) -> str:
        lines, wrapper = [self.usage], textwrap.TextWrapper(100, subsequent_indent=" " * 26)
        for heading, rows in self.sections().items():
            lines += ["", heading] if heading else []
            lines += [wrapper.fill(f"  --{name:<22}{text}") for name, text in rows.items()]
        return "\n".join(lines)
