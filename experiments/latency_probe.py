"""Draws how well the adapter's z tells a robot's latency.

python experiments/latency_probe.py real_pick latency.png --objects=cube

A line is fitted from z to the latency on half of the episodes, and the figure shows the other half.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import rma2_jax

_STEPS = slice(6, 20)  # The history is full, and few episodes have ended.
_RIDGE = 1e-3


def main() -> None:
    """Writes the figure, and its numbers beside it as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a workdir, or the name of a shipped policy")
    parser.add_argument("out", type=Path)
    parser.add_argument("--objects")
    parser.add_argument("--episodes", type=int, default=400)
    args = parser.parse_args()
    episodes = rma2_jax.load(args.run).rollout(args.episodes, objects=args.objects)
    latency = 1000 * np.array([episode.episode.hardware.latency for episode in episodes])
    figure, half, result = Figure((7, 3.4), layout="constrained"), len(episodes) // 2, {}
    panels = figure.subplots(1, 2, sharey=True)
    for axes, name, title in zip(panels, ("true_z", "z"), ("encoder", "adapter"), strict=True):
        z = np.array([[*getattr(episode, name)[_STEPS].mean(0), 1] for episode in episodes])
        gram = z[:half].T @ z[:half] + _RIDGE * np.eye(z.shape[1])
        read = z[half:] @ np.linalg.solve(gram, z[:half].T @ latency[:half])
        error = np.mean((read - latency[half:]) ** 2)
        result[title] = {"r2": 1 - error / latency[half:].var(), "error_ms": np.sqrt(error)}
        axes.plot([0, 100], [0, 100], color="grey")
        axes.scatter(latency[half:], read, 8)
        axes.set(title=f"From the {title}'s z", xlabel="True latency, ms")
    panels[0].set_ylabel("Latency read from z, ms")
    figure.savefig(args.out, dpi=90)
    text = json.dumps(result | {"episodes": len(episodes)}, indent=1, default=float)
    args.out.with_suffix(".json").write_text(text + "\n")


if __name__ == "__main__":
    main()
