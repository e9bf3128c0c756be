"""A simulator process: `python -m rma2_jax.sim.worker SOCKET MEMORY INDEX COUNT`.

It reads its set-up from standard input. Counting through all lanes, it steps every COUNT-th scene,
starting at INDEX. It ends when the socket closes, so it cannot outlive its trainer.
"""

import mmap
import os
import sys

import numpy as np

from rma2_jax.sim import protocol
from rma2_jax.sim.world import World


def serve(socket: int, memory: int, index: int, count: int) -> None:
    """Answers commands until there are no more."""
    setup = protocol.Setup.from_json(sys.stdin.read())
    lanes = np.frombuffer(mmap.mmap(memory, 0), setup.record).reshape(setup.lanes, -1)
    worlds: list[list[World]] = [[] for _ in lanes]
    for number in range(index, setup.lanes * setup.num_scenes, count):
        lane, scene = divmod(number, setup.num_scenes)
        worlds[lane].append(World(setup, lanes[lane, scene :: setup.num_scenes]))
    handlers = {protocol.STEP: World.step, protocol.RESET: World.reset}
    os.write(socket, protocol.READY)
    while command := os.read(socket, 2):
        for world in worlds[command[1]]:
            handlers[command[:1]](world)
        os.write(socket, command)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
