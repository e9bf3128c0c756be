"""Joins the processes of a run over several hosts."""

import functools
import ipaddress
import re
import socket

import jax
import psutil
from absl import flags
from jax._src import distributed, xla_bridge
from jax.extend.backend import register_backend_factory
from jaxlib import _jax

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
    if not (parts := re.fullmatch(r"\[?(.+?)\]?:(\d{1,5})", address)) or int(parts[2]) > 65535:
        raise InputError(f"--coordinator={address} must be HOST:PORT")
    host, port = reachable_address(parts[1]), int(parts[2])
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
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
    _exchange_arrays_at(_own_address(host, port))


def reachable_address(name: str) -> str:
    """The address at which other machines reach the host `name`.

    Debian gives a machine's own name a loopback address, which no other machine means by it.
    """
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError) as error:
        raise InputError(f"--coordinator names {name}, which is unknown: {error}") from None
    addresses = [str(row[4][0]) for row in sorted(found, key=lambda row: row[0])]  # IPv4 first
    if outer := [a for a in addresses if not ipaddress.ip_address(a).is_loopback]:
        return outer[0]
    if name in addresses or name.lower().startswith(("localhost", "ip6-")):
        return addresses[0]
    running = psutil.net_if_stats()
    own = [
        one.address
        for interface, some in psutil.net_if_addrs().items()
        for one in some
        if one.family == socket.AF_INET and running[interface.partition(":")[0]].isup
        if not ipaddress.ip_address(one.address).is_loopback
    ]
    short = name.partition(".")[0].lower()
    named = [a for a in own if own[1:] and socket.getfqdn(a).partition(".")[0].lower() == short]
    if len(candidates := named or own or addresses[:1]) > 1:
        raise InputError(
            f"{name} means loopback on this machine, and the other hosts may know it as "
            f"{' or '.join(candidates)}: give that address as --coordinator"
        )
    return candidates[0]


def _own_address(host: str, port: int) -> str:
    """This machine's address on the way to `host`. Connecting a datagram socket sends nothing."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as way:
        way.connect((host, port))
        return str(way.getsockname()[0])


def _exchange_arrays_at(address: str) -> None:
    """Gloo, which carries the updates between CPUs, would also listen at the machine's own name.

    JAX has no public setting for that.
    """
    client = distributed.global_state.client
    assert client
    collectives = _jax.make_gloo_tcp_collectives(client, hostname=address)
    make = functools.partial(xla_bridge.make_cpu_client, collectives)
    register_backend_factory("cpu", make, priority=0, fail_quietly=False)
