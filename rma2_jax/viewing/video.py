"""Lays recordings out as captioned tiles, and writes them as an MP4 or a GIF."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tqdm import tqdm

from rma2_jax.errors import InputError
from rma2_jax.evaluation import recording
from rma2_jax.evaluation.recording import Recording
from rma2_jax.evaluation.setup import EvalSetup
from rma2_jax.runs import workdir as workdirs
from rma2_jax.scene.episode import RawState
from rma2_jax.settings import Flags, Settings, checked, fields_of, setting
from rma2_jax.viewing.painter import Painter

SUFFIXES = (".mp4", ".gif")
_HOLD_SECONDS = 0.8  # of the last picture, with the outcome
_DEPTH_RANGE = (0.03, 0.5)
_GIF_PIXELS = 2e9  # Its frames are all in memory at once.
_GREEN, _RED, _BLUE, _INK = (22, 128, 64), (190, 40, 40), (40, 90, 170), (30, 32, 38)


class VideoConfig(Settings):
    """What a video shows."""

    episodes: int = setting(4, "Episodes to show.", (1, 256))
    tiles: int = setting(1, "How many of them play side by side.", (1, 16))
    failures: bool = setting(False, "Shows only episodes that fail.")
    search: int = setting(500, "Episodes to look through for them.", (1, recording.MAX_EPISODES))
    self_play: bool = setting(False, "Shows Alice setting each goal, beside Bob trying it.")
    width: int = setting(640, "Of the whole picture, in pixels.", (160, 3840))


class _Tile(NamedTuple):
    turn: Recording
    title: str
    outcome: tuple[str, tuple[int, int, int]]
    around: RawState  # what its camera must have in view


def render(workdir: Path, out: Path, flags: Flags, num_workers: int = 0) -> str:
    """Writes the video, and says what is in it. Flags that are not its own are an evaluation's."""
    workdirs.check_output(out, *SUFFIXES)
    own = fields_of(VideoConfig)
    video = VideoConfig(**checked(own, {k: v for k, v in flags.items() if k in own}))
    others = {k: v for k, v in flags.items() if k not in own}
    setup = EvalSetup(workdir, others, num_workers, video.self_play)
    rows = _choose(setup, video)
    task, tiles = setup.env.task, min(video.tiles, len(rows))
    scenes = [list(itertools.chain(*rows[i : i + tiles])) for i in range(0, len(rows), tiles)]
    columns = len(rows[0]) * math.ceil(math.sqrt(tiles / len(rows[0])))
    width = max(video.width // columns // 8, 5) * 8  # H.264 needs even sides.
    size, grid = (width, width * 3 // 4), (columns, math.ceil(len(scenes[0]) / columns))
    hold, painter = round(_HOLD_SECONDS * task.control_hz), Painter(task)
    lengths = [max(len(tile.turn.depth) for tile in scene) + hold for scene in scenes]
    total, is_gif = sum(lengths), out.suffix.lower() == ".gif"
    if is_gif and total * math.prod(size + grid) > _GIF_PIXELS:
        raise InputError(f"{total:,} frames of this size are too many for a GIF; write an MP4")

    def frames() -> Iterator[Image.Image]:
        for scene, length in zip(scenes, lengths, strict=True):
            plays = [_play(painter, tile, size, task.control_hz) for tile in scene]
            for pictures in itertools.islice(zip(*plays, strict=True), length):
                yield _tiled(pictures, grid)

    shown = tqdm(frames(), "drawing", total, leave=False, unit="frame", mininterval=1, delay=1)
    with workdirs.replacing(out) as partial:
        (_write_gif if is_gif else _write_mp4)(partial, iter(shown), task.control_hz)
    solved, seconds = sum(row[-1].turn.success for row in rows), total / task.control_hz
    return f"{out}: {seconds:.1f} s of {len(rows)} episodes, of which {solved} succeed"


def _choose(setup: EvalSetup, video: VideoConfig) -> list[list[_Tile]]:
    """The tiles of each episode or game."""
    count = max(video.search, video.episodes) if video.failures else video.episodes
    rows: Iterator[list[_Tile]]
    if video.self_play:
        rows = (_pair(*game) for game in itertools.islice(recording.games(setup, count), count))
    else:
        rows = ([_tile(t, f"{t.number}: {t.name}")] for t in recording.record(setup, count))
    wanted = (row for row in rows if not (video.failures and row[-1].turn.success))
    if not (chosen := list(itertools.islice(wanted, video.episodes))):
        raise InputError(f"none of {count:,} episodes failed; raise --search")
    return chosen


def _tile(turn: Recording, title: str) -> _Tile:
    outcome = ("success", _GREEN) if turn.success else ("failure", _RED)
    return _Tile(turn, title, outcome, turn.state)


def _pair(alice: Recording, bob: Recording) -> list[_Tile]:
    """Both have Bob's goal, which is where she ends, and one camera."""
    both = RawState(*map(np.concatenate, zip(alice.state, bob.state, strict=True)))
    hers = _Tile(alice._replace(episode=bob.episode), "Alice", ("goal set", _BLUE), both)
    return [hers, _tile(bob, "Bob")._replace(around=both)]


def _play(painter: Painter, tile: _Tile, size: tuple[int, int], rate: int) -> Iterator[Image.Image]:
    """The tile's pictures, and then the last one with the outcome for ever."""
    turn, (width, height) = tile.turn, size
    font, gap, side = ImageFont.load_default(max(height // 20, 9)), height // 40, height // 4
    for step, picture in enumerate(painter.paint(turn.episode, turn.state, size, tile.around)):
        nearness = np.interp(np.log(turn.depth[step]), np.log(_DEPTH_RANGE), (255, 0))
        image = Image.fromarray(nearness.astype(np.uint8))
        inset = image.resize((side, side), Image.Resampling.NEAREST)
        picture.paste(inset, (width - side - gap, height - side - gap))
        draw = ImageDraw.Draw(picture)
        draw.text((gap, height - gap), f"{tile.title[:40]}   {step / rate:.1f} s", _INK, font, "ld")
        yield picture
    picture = picture.copy()
    draw, (text, colour), corner = ImageDraw.Draw(picture), tile.outcome, (width - 2 * gap, 2 * gap)
    left, top, right, bottom = draw.textbbox(corner, text, font, "ra")
    draw.rounded_rectangle((left - gap, top - gap, right + gap, bottom + gap), gap, colour)
    draw.text(corner, text, "white", font, "ra")
    yield from itertools.repeat(picture)


def _tiled(pictures: Sequence[Image.Image], grid: tuple[int, int]) -> Image.Image:
    (width, height), (columns, rows) = pictures[0].size, grid
    whole = Image.new("RGB", (columns * width, rows * height), "white")
    for i, picture in enumerate(pictures):
        edge = (i % columns > 0, i >= columns)  # A white line parts the tiles.
        corner = i % columns * width + edge[0], i // columns * height + edge[1]
        whole.paste(picture.crop((*edge, width, height)), corner)
    return whole


def _write_gif(path: Path, frames: Iterator[Image.Image], rate: int) -> None:
    indexed = (frame.quantize(128, Image.Quantize.FASTOCTREE) for frame in frames)
    next(indexed).save(path, save_all=True, append_images=indexed, duration=1000 // rate, loop=0)


def _write_mp4(path: Path, frames: Iterator[Image.Image], rate: int) -> None:
    first = next(frames)
    with path.open("wb") as file, av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", rate, {"preset": "veryfast", "crf": "20"})
        stream.cctx.width, stream.cctx.height = first.size
        for frame in itertools.chain([first], frames):
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
