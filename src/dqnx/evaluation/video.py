"""Records an agent's episodes, with its Q-values beside the picture. It needs no screen."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dqnx.acting.rollout import Rollout, greedy
from dqnx.agent import Agent, as_agent
from dqnx.colors import COLORS
from dqnx.envs.games.lobby import Sitting
from dqnx.envs.games.rules import rules_of
from dqnx.envs.games.source import GameSource
from dqnx.envs.games.table import Table
from dqnx.envs.gym_pool import GymPool
from dqnx.errors import InputError, import_extra, missing_extra
from dqnx.evaluation.matches import Lineup, Matches
from dqnx.evaluation.scoring import opponent_in, source_for
from dqnx.replay.flags import ENDED
from dqnx.seeds import derive_seed
from dqnx.settings.parsing import parse_value
from dqnx.storage.files import output_path

HEIGHT, WIDEST, PANEL_WIDTH = 320, 640, 272
MAX_STEPS = 3000
MOST_BARS = 18
GIF_FPS = 50  # the format counts in hundredths of a second, and players slow anything faster


def play(
    agent: Agent | str | Path,
    video: str | Path,
    env: Any = None,
    *,
    episodes: int = 1,
    seed: int = 0,
    max_steps: int | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Any = None,
    opponent: Any = None,
) -> list[float]:
    """Writes greedy episodes to a .gif or .mp4, each cut at `max_steps`. Gives their returns.

    A game is played as by `evaluate`.
    """
    path = output_path(video, ".gif", ".mp4")
    agent = as_agent(agent)
    episodes, seed = parse_value("eval_episodes", episodes), parse_value("seed", seed)
    cap = parse_value("eval_max_steps", max_steps or MAX_STEPS)
    mp4 = path.suffix.lower() == ".mp4"
    imageio = import_extra("imageio.v2", "video", "An .mp4") if mp4 else None
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    with source_for(agent, env, env_kwargs, wrappers) as source:
        agent = agent.meeting(source)
        returns: list[float] = []
        layout, owned, s = agent.model.layout, not source.one_copy, agent.settings
        seeds = [derive_seed(seed, "play", episode) for episode in range(episodes)]
        pool: Any
        if isinstance(source, GameSource):
            lineup = Lineup(opponent_in(source, layout, s, opponent))
            game = source.single(s, "rgb_array")
            pool = Table([rules_of(game)(game)], layout, False, for_guests=True, owned=owned)
            moments = _moments_of_games(agent, Matches(pool, None, cap), lineup, seeds, returns)
        else:
            game = source.single(s, "rgb_array")
            pool = GymPool([game], layout, owned=owned)
            moments = _moments(agent, pool, seeds, cap, returns)
    with contextlib.closing(pool):
        frames = _frames(agent, game, moments)
        fps = getattr(game, "metadata", {}).get("render_fps") or (15 if not layout.seats else 2)
        first = next(frames)
        if imageio:
            with imageio.get_writer(path, fps=fps) as writer:
                writer.append_data(np.asarray(first))
                for frame in frames:
                    writer.append_data(np.asarray(frame))
        else:
            rest = (frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
            timing: dict[str, Any] = {
                "duration": 1000 / min(fps, GIF_FPS),
                "loop": 0,
                "optimize": False,
            }
            first.save(path, save_all=True, append_images=rest, **timing)
    return returns


class Moment(NamedTuple):
    seen: bytes
    title: str
    q: np.ndarray | None  # None on an opponent's turn


def _moments(
    agent: Agent, pool: GymPool, seeds: list[int], cap: int, returns: list[float]
) -> Iterator[Moment]:
    rollout = Rollout(agent.model, 1, greedy(agent.model, agent.stack_values(1)))
    for seed in seeds:
        rollout.begin(0, pool.reset(0, seed))
        returns.append(0.0)
        for step in range(cap):
            actions, q = rollout.act()
            yield Moment(rollout.newest(0), f"step {step}    return {returns[-1]:.6g}", q[0])
            ((seen, reward, flags),) = pool.step(actions)
            rollout.step(0, seen, flags)
            returns[-1] += reward
            if flags & ENDED:
                break


def _moments_of_games(
    agent: Agent, matches: Matches, lineup: Lineup, seeds: list[int], returns: list[float]
) -> Iterator[Moment]:
    """An env that draws nothing is shown from one side throughout."""
    assert agent.model.layout.seats
    names, sittings = agent.model.layout.seats.names, list[Sitting]()
    for chosen in matches.moves(agent.model, agent, lineup, len(seeds), seeds[0], sittings):
        sitting = sittings[-1]
        seat = min(sitting.lanes)
        if chosen is None:
            returns.append(float(sitting.returns[list(sitting.lanes)].mean()))
            yield Moment(sitting.views[seat], f"{names[seat]}    return {returns[-1]:.6g}", None)
        elif seat in sitting.views:
            mover = sitting.movers[0].seat
            q = chosen.notes[sitting.lanes[mover]] if mover in sitting.lanes else None
            yield Moment(sitting.views[seat], f"move {sitting.moves}    {names[mover]}", q)


def _frames(agent: Agent, env: Any, moments: Iterator[Moment]) -> Iterator[Image.Image]:
    meanings = getattr(getattr(env, "unwrapped", env), "get_action_meanings", None)
    names = meanings() if meanings else agent.model.layout.actions.names()
    font = ImageFont.load_default(13)
    for seen, title, q in moments:
        picture = _picture(agent, env, seen)
        frame = Image.new("RGB", (-(-picture.width // 16) * 16 + PANEL_WIDTH, HEIGHT), "white")
        frame.paste(picture, (0, (HEIGHT - picture.height) // 2))
        ImageDraw.Draw(frame).text((frame.width - PANEL_WIDTH + 10, 6), title, "black", font)
        if q is not None:
            _draw_bars(frame, font, names, q)
        yield frame


def _picture(agent: Agent, env: gymnasium.Env, seen: bytes) -> Image.Image:
    try:
        pixels: Any = env.render() if getattr(env, "render_mode", None) == "rgb_array" else None
    except gymnasium.error.DependencyNotInstalled as error:
        raise missing_extra("Drawing this env", "video") from error
    image = Image.fromarray(_seen(agent, seen) if pixels is None else np.uint8(pixels))
    scale = min(HEIGHT / image.height, WIDEST / image.width)
    how = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
    return image.resize((round(image.width * scale), round(image.height * scale)), how)


def _seen(agent: Agent, seen: bytes) -> np.ndarray:
    """The agent's own image, for an env that draws nothing."""
    layout = agent.model.layout
    frame = np.frombuffer(seen, layout.word)
    small = [p for p in layout.parts if p.role == "numbers" and len(p.shape) == 3 and p.terms == 1]
    if field := next((field for field in layout.fields if field.name == "image0"), None):
        image = layout.decode(frame)[field.name] / field.parts[0].peak
    elif small and layout.seats:  # a board that is too small to convolve
        image = frame[layout.words_of(small[0])].view(np.float32).reshape(small[0].shape)
    else:
        raise InputError('This env draws nothing. It needs the render mode "rgb_array".')
    channels = image.shape[-1]
    if channels in (1, 3):
        palette = 255 * (np.eye(3) if channels == 3 else np.ones((1, 3)))
    else:
        palette = np.resize([list(bytes.fromhex(color[1:])) for color in COLORS], (channels, 3))
    return np.clip(image @ palette, 0, 255).astype(np.uint8)


def _draw_bars(frame: Image.Image, font: Any, names: list[str], q: np.ndarray) -> None:
    """Bars run from the lowest allowed Q to the highest, since the gaps are what decides."""
    draw, left = ImageDraw.Draw(frame), frame.width - PANEL_WIDTH + 10
    shown = np.sort(np.argsort(-q, kind="stable")[:MOST_BARS])
    low, row = q[np.isfinite(q)].min(), min((HEIGHT - 32) // len(shown), 30)
    for place, action in enumerate(shown):
        top, allowed = 30 + place * row, np.isfinite(q[action])
        if allowed:
            length = 6 + 84 * (q[action] - low) / ((q.max() - low) or 1)
            color = COLORS[0] if action == q.argmax() else "#c4c9cf"
            draw.rectangle((left + 100, top + 2, left + 100 + length, top + row - 3), color)
        middle = top + row // 2
        draw.text((left, middle), names[action][:13], "black", font, "lm")
        value = f"{q[action]:.4g}" if allowed else "masked"
        draw.text((frame.width - 8, middle), value, "black", font, "rm")
