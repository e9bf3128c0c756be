"""A simulator process: `python -m rma2_jax.sim.worker SOCKET MEMORY INDEX COUNT`.

It reads its set-up from standard input. Counting through all groups, it steps every COUNT-th scene,
starting at INDEX. It ends when the socket closes, so it cannot outlive its trainer.
"""

import mmap
import os
import sys

import msgspec
import numpy as np

from rma2_jax.sim import protocol
from rma2_jax.sim.world import World


def serve(socket: int, memory: int, index: int, count: int) -> None:
    """Answers commands until there are no more."""
    setup = msgspec.json.decode(sys.stdin.read(), type=protocol.Setup)
    groups = np.frombuffer(mmap.mmap(memory, 0), setup.record).reshape(setup.groups, -1)

    def build(group: int) -> list[World]:
        first = (index - group * setup.num_scenes) % count
        scenes = range(first, setup.num_scenes, count)
        return [World(setup, groups[group, scene :: setup.num_scenes]) for scene in scenes]

    worlds = [build(group) for group in range(setup.groups)]
    handlers = {
        protocol.STEP: World.step,
        protocol.RESET: World.reset,
        protocol.REWEIGH: World.reweigh,
    }
    os.write(socket, protocol.READY)
    while command := os.read(socket, 2):
        kind, group = command[:1], command[1]
        if kind == protocol.REBUILD:
            worlds[group].clear()
            worlds[group] = build(group)
        else:
            for world in worlds[group]:
                handlers[kind](world)
        os.write(socket, command)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
