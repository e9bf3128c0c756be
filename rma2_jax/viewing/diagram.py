"""A picture of how a robot is understood: at home, with a cube, and its gripper's boxes."""

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from scipy.spatial import ConvexHull

from rma2_jax.robots.parts import moved
from rma2_jax.robots.robot import Robot
from rma2_jax.scene.episode import Episode, RawState
from rma2_jax.tasks.base import Task
from rma2_jax.viewing import parts
from rma2_jax.viewing.painter import Painter

_SIZE = 560, 480


def _gripper(axes: Axes, robot: Robot, opening: float) -> None:
    hand, undo = robot.hand, np.linalg.inv(robot.hand.mount.matrix)
    last = np.tile(np.eye(4, 3, -1), (len(robot.arm), 1, 1))
    for part in parts.robot(robot, last, np.full(2, opening), len(robot.arm)):
        axes.add_collection(
            PolyCollection(list(moved(undo, part.triangles)[..., 1:]), color="0.8", lw=0.3)
        )
    boxes = [(box.corners, "C0") for box in hand.boxes]
    for side, finger in enumerate(hand.fingers):
        for box in finger.exposed:
            colour = "C3" if box is finger.boxes[0] else "C1"
            boxes.append((hand.carried(side, box.corners, np.float64(opening)), colour))
    for corners, colour in boxes:
        outline = corners[ConvexHull(corners[:, 1:]).vertices, 1:]
        axes.fill(*outline.T, fill=False, color=colour, lw=1)
    axes.plot(0, hand.tcp_offset, "k+", ms=12, label="tool point")
    axes.plot(*robot.camera.position[1:], "C2o", label="camera")
    axes.set(aspect="equal", xlabel="y (m)", ylabel="z (m)", yinverted=True)
    axes.locator_params(nbins=5)


def draw(task: Task, episode: Episode, end: RawState) -> Figure:
    """Above, the start of an episode and its `end`. Below, the gripper, open and shut."""
    start = end._replace(joints=episode.joints, body_poses=episode.bodies.pose)
    states = jax.tree.map(lambda *x: np.stack(x), start, end)
    figure = Figure((11, 9), layout="constrained")
    above, below = figure.subplots(2, 2)
    pictures = Painter(task).paint(episode, states, _SIZE, states, whole=True)
    for axes, picture, title in zip(above, pictures, ("At home", "After the grasp"), strict=True):
        axes.imshow(picture)
        axes.set(title=title, xticks=[], yticks=[])
    for axes, share, title in zip(below, (1, 0), ("Open", "Shut"), strict=True):
        _gripper(axes, task.robot, share * task.robot.hand.travel)
        axes.set_title(f"{title}: the simulated boxes, with the pads in red")
    below[0].legend(loc="upper left")
    return figure
