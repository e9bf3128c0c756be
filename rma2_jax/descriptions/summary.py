"""A robot in words, with the names of the TOML keys that would change it."""

from typing import Any

import numpy as np

from rma2_jax.robots.parts import moved
from rma2_jax.robots.robot import Robot


def _numbers(values: Any) -> str:
    return f"[{', '.join(f'{x + 0.0:g}' for x in np.round(values, 4))}]"


def _kind(robot: Robot) -> str:
    fingers = robot.hand.fingers
    if not all(finger.rate for finger in fingers):
        return "one moving jaw against a fixed one"
    if any(finger.roll for finger in fingers):
        return "two jaws that turn"
    return "two fingers on a linkage" if abs(fingers[0].rise) > 0.01 else "two sliding fingers"


def describe(robot: Robot) -> str:
    """A line for each thing that was found."""
    hand, limits, source, count = robot.hand, robot.limits, robot.source, len(robot.arm)
    frame, link = (source.hand.matrix, source.hand_link) if source else (np.eye(4), "the hand")
    strokes = zip(robot.joint_names[count:], robot.strokes, strict=True)
    x, y, z = map(_numbers, frame[:3, :3].T)
    rows = {
        "robot": robot.name,
        "arm": f"{count} joints: {', '.join(robot.joint_names[:count])}",
        "fingers": _kind(robot) + (f": {', '.join(source.finger_links)}" if source else ""),
        "opening": f"{2 * hand.travel:.3f} m, by "
        + " and ".join(f"{name} from {a:.3f} (shut) to {b:.3f} (open)" for name, (a, b) in strokes),
        "pads": f"{hand.pad.size[0]:.3f} m wide and {hand.pad.size[2]:.3f} m long, with friction "
        f"{hand.friction:g} and a grip of {limits.grip:g} N",
        "tool point": f"{_numbers(moved(frame, np.array([0, 0, hand.tcp_offset])))} in {link}",
        "hand's frame": f"at {_numbers(frame[:3, 3])}, x {x}, y {y} (opening), z {z} (approach)",
        "camera": _numbers(moved(frame, np.array(robot.camera.position))),
        "home": _numbers(robot.homes.low),
        "reach": f"{robot.reach:.2f} m",
        "payload": f"{limits.payload:g} kg",
        "drives": f"stiffness {robot.drive[0]:g}, damping {robot.drive[1]:g}, torques "
        f"{_numbers(np.round(limits.torques, 1))}, speeds {_numbers(np.round(limits.speeds, 2))}",
        "table": f"its centre at a distance of {-robot.base_position[0]:g} m, with layout_scale "
        f"{robot.span:g} and object_scale {robot.size:g}",
    }
    if source:
        root = np.linalg.inv(source.root.matrix)
        rows["base"] = f"at {_numbers(root[:3, 3])}, x {_numbers(root[:3, 0])} in the root link"
    notes = [f"note: {note}" for note in (source.notes if source else ())]
    return "\n".join([*(f"{name:<14}{text}" for name, text in rows.items()), *notes])
