"""Records an agent's episodes, with its Q-values beside the picture. It needs no screen."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dqnx.acting.rollout import Rollout, greedy
from dqnx.agent import Agent, as_agent
from dqnx.colors import COLORS
from dqnx.envs.gym_pool import GymPool
from dqnx.errors import InputError, import_extra, missing_extra
from dqnx.evaluation.scoring import source_for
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
) -> list[float]:
    """Writes greedy episodes to a .gif or .mp4, each cut at `max_steps`. Gives their returns."""
    path = output_path(video, ".gif", ".mp4")
    agent = as_agent(agent)
    episodes, seed = parse_value("eval_episodes", episodes), parse_value("seed", seed)
    cap = parse_value("eval_max_steps", max_steps or MAX_STEPS)
    mp4 = path.suffix.lower() == ".mp4"
    imageio = import_extra("imageio.v2", "video", "An .mp4") if mp4 else None
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    with source_for(agent, env, env_kwargs, wrappers) as source:
        agent = agent.meeting(source)
        game = source.single(agent.settings, "rgb_array")
    returns: list[float] = []
    with contextlib.closing(GymPool([game], agent.model.layout, owned=not source.one_copy)) as pool:
        seeds = [derive_seed(seed, "play", episode) for episode in range(episodes)]
        frames, fps = (
            _frames(agent, pool, seeds, cap, returns),
            game.metadata.get("render_fps") or 15,
        )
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


def _frames(
    agent: Agent, pool: GymPool, seeds: list[int], cap: int, returns: list[float]
) -> Iterator[Image.Image]:
    env, rollout = pool.envs[0], Rollout(agent.model, 1, greedy(agent.model, agent.stack_values(1)))
    meanings = getattr(getattr(env, "unwrapped", env), "get_action_meanings", None)
    names = meanings() if meanings else agent.model.layout.actions.names()
    font = ImageFont.load_default(13)
    for seed in seeds:
        rollout.begin(0, pool.reset(0, seed))
        returns.append(0.0)
        for step in range(cap):
            actions, q = rollout.act()
            picture = _picture(agent, env, rollout.newest(0))
            frame = Image.new("RGB", (-(-picture.width // 16) * 16 + PANEL_WIDTH, HEIGHT), "white")
            frame.paste(picture, (0, (HEIGHT - picture.height) // 2))
            _draw_bars(frame, font, f"step {step}    return {returns[-1]:.6g}", names, q[0])
            yield frame
            ((seen, reward, flags),) = pool.step(actions)
            rollout.step(0, seen, flags)
            returns[-1] += reward
            if flags & ENDED:
                break


def _picture(agent: Agent, env: gymnasium.Env, seen: bytes) -> Image.Image:
    try:
        pixels: Any = env.render() if env.render_mode == "rgb_array" else None
    except gymnasium.error.DependencyNotInstalled as error:
        raise missing_extra("Drawing this env", "video") from error
    image = Image.fromarray(_seen(agent, seen) if pixels is None else np.uint8(pixels))
    scale = min(HEIGHT / image.height, WIDEST / image.width)
    how = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR
    return image.resize((round(image.width * scale), round(image.height * scale)), how)


def _seen(agent: Agent, seen: bytes) -> np.ndarray:
    """The agent's own image, for an env that draws nothing."""
    layout = agent.model.layout
    field = next((field for field in layout.fields if field.name == "image0"), None)
    if field is None:
        raise InputError('This env draws nothing. It needs the render mode "rgb_array".')
    image = layout.decode(np.frombuffer(seen, layout.word))[field.name] / field.parts[0].peak
    channels = image.shape[-1]
    if channels in (1, 3):
        palette = 255 * (np.eye(3) if channels == 3 else np.ones((1, 3)))
    else:
        palette = np.resize([list(bytes.fromhex(color[1:])) for color in COLORS], (channels, 3))
    return np.clip(image @ palette, 0, 255).astype(np.uint8)


def _draw_bars(frame: Image.Image, font: Any, title: str, names: list[str], q: np.ndarray) -> None:
    """Bars run from the lowest allowed Q to the highest, since the gaps are what decides."""
    draw, left = ImageDraw.Draw(frame), frame.width - PANEL_WIDTH + 10
    draw.text((left, 6), title, "black", font)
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
