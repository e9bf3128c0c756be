"""What the binaries share: settings as flags, short errors, and `--help`."""

import dataclasses
import logging
import sys
import textwrap
import typing
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import jax
from absl import flags

from rma2_jax.bin import hosts, signals
from rma2_jax.errors import InputError, Rma2Error
from rma2_jax.sim import pool
from rma2_jax.training import checkpoints, plugins, runtime, trainer, workdir
from rma2_jax.training.settings import as_text, kind_of


class _Widths(flags.ArgumentParser[Any]):
    def parse(self, argument: str) -> tuple[int, ...]:
        return tuple(int(width) for width in argument.split(","))


def _unless_orbax(unraisable: Any) -> None:
    """After one read or write has failed, Orbax leaves each of the others to print a traceback."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


class Command:
    """One binary. It has its own set of flags, so `--help` shows no library's."""

    def __init__(self, usage: str | None, simulates: bool = True, arguments: bool = False) -> None:
        self._takes_arguments = arguments
        self._usage, self._settings = usage, list[str]()
        self.own_tasks: list[str] = []
        self.flags = flags.FlagValues()
        self.flags.set_gnu_getopt(True)
        if simulates:
            self.add_run()
            text = "Simulator processes. Default: one per core that this process may use."
            flags.DEFINE_integer(
                "num_workers", None, text, 1, pool.MAX_WORKERS, flag_values=self.flags
            )

    def add_run(self) -> None:
        """Adds the flags that say which run."""
        self.add_path("workdir", "The run's folder.")
        self.add_path("task_file", "A Python file to run, which registers your own task.")

    def add_training(self) -> None:
        """Adds the flags that `means` reads, and those of several hosts."""
        self.add_path("wandb_project", "Also logs to this Weights & Biases project.")
        hosts.add_flags(self.flags)

    def add_pretrained(self) -> None:
        """Adds the flag that `trained` reads."""
        self.add_path("pretrained", "A shipped policy, in place of --workdir.")

    def add_path(self, name: str, text: str) -> None:
        """Adds a flag that `path` reads."""
        flags.DEFINE_string(name, None, text, flag_values=self.flags)

    def add_settings(self, cls: Any, only: Collection[str] = (), defaults: bool = True) -> None:
        """Adds a flag for each field of a dataclass of settings, which `settings` reads."""
        parsers: dict[Any, Any] = {
            int: flags.IntegerParser(),
            float: flags.FloatParser(),
            str: flags.ArgumentParser(),
        }
        for field in dataclasses.fields(cls):
            if only and field.name not in only:
                continue
            text = field.metadata["help"]
            if choices := field.metadata["of"]:
                text += f" One of: {', '.join(choices)}."
            if defaults and field.default not in (None, "") and field.default is not False:
                text += f" Default: {as_text(field.default)}."
            if (kind := kind_of(field)) is bool:
                flags.DEFINE_bool(field.name, None, text, self.flags)
            else:
                parser = _Widths() if typing.get_origin(field.type) is tuple else parsers[kind]
                flags.DEFINE(parser, field.name, None, text, self.flags)
            self._settings.append(field.name)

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
    def means(self) -> trainer.Means:
        """How to carry out a run."""
        return trainer.Means(self.num_workers, self.flags.wandb_project or "")

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that were given."""
        return {name: self.flags[name].value for name in self._settings if self.flags[name].present}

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
        logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs what it also raises.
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
        program, *self.arguments = self.flags(sys.argv)
        if self.arguments and not self._takes_arguments:
            raise InputError(
                f"unexpected argument {self.arguments[0]}; see {Path(program).name} --help"
            )
        runtime.keep_programs()
        # Every call is awaited at once, so handing it to another thread only adds latency.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        if "coordinator" in self.flags:
            hosts.join(self.flags)
        if "task_file" in self.flags and self.flags.task_file:
            self.own_tasks = plugins.load_task_file(self.path("task_file"))

    def _help(self) -> str:
        rows = [(name, self.flags[name].help) for name in self.flags]
        rows.append(("flagfile", "Reads flags from a file, one per line. Later flags win."))
        lines = [
            textwrap.fill(f"  --{name:<22}{text}", 100, subsequent_indent=" " * 26)
            for name, text in rows
        ]
        return "\n".join([self._usage or "", *lines])
