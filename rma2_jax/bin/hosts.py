"""Joins the processes of a run over several hosts."""

import re

import jax
from absl import flags

from rma2_jax.errors import InputError

_HEARTBEAT_SECONDS = 30
_WEEK = 7 * 24 * 3600  # The other hosts wait at their exit while the first evaluates.


def add_flags(values: flags.FlagValues) -> None:
    """Defines the flags that `join` reads."""
    flags.DEFINE_string("coordinator", None, "HOST:PORT, at which host 0 is to listen.", values)
    text = "Processes that train together. They share --workdir, and split --num_envs."
    flags.DEFINE_integer("num_hosts", None, text, 1, flag_values=values)
    flags.DEFINE_integer("host_index", None, "This one's number, from 0.", 0, flag_values=values)


def join(values: flags.FlagValues) -> None:
    """Waits for the other hosts, if there are any."""
    address, count, index = given = values.coordinator, values.num_hosts, values.host_index
    if given == (None, None, None) or (count == 1 and not index):
        return
    if None in given:
        raise InputError("give all of --coordinator, --num_hosts and --host_index, or none")
    if index >= count:
        raise InputError(f"--host_index={index} must be below --num_hosts={count}")
    if not re.fullmatch(r".+:\d{1,5}", address):
        raise InputError(f"--coordinator={address} must be HOST:PORT")
    jax.config.update("jax_enable_preemption_service", False)  # It would take over SIGTERM.
    jax.distributed.initialize(
        address,
        count,
        index,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        shutdown_timeout_seconds=_WEEK,
        coordinator_bind_address=address,  # and on no other interface
    )
