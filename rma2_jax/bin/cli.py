"""What the binaries share: settings as flags, short errors, and `--help`."""

import dataclasses
import sys
import textwrap
import typing
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import jax
from absl import flags

from rma2_jax.errors import InputError, Rma2Error
from rma2_jax.scene.sources import cache_folder
from rma2_jax.training.config import as_text

_MAX_WORKERS = 512


class _Widths(flags.ArgumentParser[Any]):
    def parse(self, argument: str) -> tuple[int, ...]:
        return tuple(int(width) for width in argument.split(","))


class Command:
    """One binary. It has its own set of flags, so `--help` shows no library's."""

    def __init__(self, usage: str | None, simulates: bool = True) -> None:
        self._usage, self._settings = usage, list[str]()
        self.flags = flags.FlagValues()
        self.flags.set_gnu_getopt(True)
        if simulates:
            self.add_path("workdir", "The run's folder.")
            text = "Simulator processes. Default: one per core that this process may use."
            flags.DEFINE_integer("num_workers", None, text, 1, _MAX_WORKERS, flag_values=self.flags)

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
            if defaults and field.default not in (None, ""):
                text += f" Default: {as_text(field.default)}."
            kind = (typing.get_args(field.type) or [field.type])[0]
            parser = _Widths() if typing.get_origin(field.type) is tuple else parsers[kind]
            flags.DEFINE(parser, field.name, None, text, self.flags)
            self._settings.append(field.name)

    def path(self, name: str) -> Path:
        """The value of a flag that must name a path."""
        if not (value := self.flags[name].value):
            raise InputError(f"--{name} is required; see --help")
        return Path(value).expanduser()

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
        try:
            program, *stray = self.flags(sys.argv)
            if stray:
                raise InputError(f"unexpected argument {stray[0]}; see {Path(program).name} --help")
            jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "programs"))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
            # Every call is awaited at once, so handing it to another thread only adds latency.
            jax.config.update("jax_cpu_enable_async_dispatch", False)
            print(job())
        except (Rma2Error, flags.Error, OSError) as error:
            sys.exit(f"error: {error}")
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            sys.exit(130)

    def _help(self) -> str:
        rows = [(name, self.flags[name].help) for name in self.flags]
        rows.append(("flagfile", "Reads flags from a file, one per line. Later flags win."))
        lines = [
            textwrap.fill(f"  --{name:<22}{text}", 100, subsequent_indent=" " * 26)
            for name, text in rows
        ]
        return "\n".join([self._usage or "", *lines])
