"""Where the hosts of one run find each other."""

import socket
from types import SimpleNamespace

import psutil
import pytest

from rma2_jax.bin import hosts
from rma2_jax.errors import InputError


@pytest.mark.parametrize(
    ("name", "interfaces", "expected"),
    [
        ("node1", ["192.0.2.1"], "192.0.2.1"),
        ("node1", ["192.0.2.9", "192.0.2.2"], "192.0.2.2"),
        ("node1", ["192.0.2.8", "192.0.2.9"], None),
        ("node1", [], "127.0.1.1"),
        ("node2", ["192.0.2.1"], "192.0.2.7"),
        ("localhost", ["192.0.2.1"], "127.0.0.1"),
        ("127.0.0.1", ["192.0.2.1"], "127.0.0.1"),
    ],
)
def test_the_coordinator_is_where_other_hosts_will_call(monkeypatch, name, interfaces, expected):
    """This machine is `node1`, with Debian's hosts file. Nothing here opens a socket."""
    known = {"node1": "127.0.1.1", "node2": "192.0.2.7", "localhost": "127.0.0.1"}
    cards = {
        f"eth{i}": [SimpleNamespace(family=socket.AF_INET, address=address)]
        for i, address in enumerate(["127.0.0.1", *interfaces])
    }
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda n, *_, **__: [(2, 1, 6, "", (known.get(n, n), 0))]
    )
    monkeypatch.setattr(socket, "getfqdn", lambda a: "node1.example" if a == "192.0.2.2" else a)
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: cards)
    monkeypatch.setattr(
        psutil, "net_if_stats", lambda: dict.fromkeys(cards, SimpleNamespace(isup=True))
    )
    if expected:
        assert hosts.reachable_address(name) == expected
    else:
        with pytest.raises(InputError, match=" or ".join(interfaces)):
            hosts.reachable_address(name)
