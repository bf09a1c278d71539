"""The report page, the plot, videos and TensorBoard."""

import html.parser
from pathlib import Path

import imageio.v2 as imageio
import probes
import pytest
from helpers import quick
from PIL import Image

import dqnx

SHORT = {"steps": 400, "eval_every": 200, "log_every": 100, "eval_episodes": 2}


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.attributes = [], "", set()
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_one_offline_page_with_bands_differences_and_names_as_text(cli):
    name = "<img src=x onerror=a()>&"
    for seed in range(3):
        quick("CartPole-v1", **SHORT, seed=seed, out=f"runs/base-{seed}")
    quick("CartPole-v1", **SHORT, double=True, out=f"runs/{name}")
    quick("MountainCar-v0", **SHORT, out="runs/car")
    assert cli("report", "runs", "runs/car")[:2] == (0, "report.html\n")
    page = Page("report.html")
    assert name in page.text and "runs/base-*" in page.text
    assert not {"img", "script", "link"} & set(page.tags) and not {"src", "href"} & page.attributes
    assert page.tags.count("svg") == 10 and "polygon" in page.tags
    assert "<th>double</th>" in Path("report.html").read_text("utf-8")
    assert "Every episode timed out" in page.text


def test_a_report_on_a_run_that_is_still_going(tmp_path):
    def callback(progress):
        with (tmp_path / "metrics.csv").open("a") as log:
            log.write("200,3")
        pages.append(Page(dqnx.report(tmp_path, out=tmp_path / "now.html")).text)
        return True

    pages = []
    quick("CartPole-v1", **SHORT, out=tmp_path, callback=callback)
    assert "100 so far" in pages[0]


def test_the_plot_and_tensorboard(tmp_path):
    run = quick("CartPole-v1", **SHORT, tensorboard=True, out=tmp_path)
    figure = run.plot()
    assert figure.axes[0].lines[0].get_xdata().tolist() == [200, 400]
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert b"eval_return" in next(tmp_path.glob("tensorboard/*")).read_bytes()


@pytest.mark.parametrize("name", ["out.gif", "out.mp4"])
def test_a_video_has_a_frame_for_each_step(cli, name):
    quick("dqnx/Corridor-v0", out="run")
    status, out, _ = cli("play", "run", "--video", name)
    assert (status, out) == (0, f"Wrote {name}. Return: 7\n")
    assert len(imageio.mimread(name)) == 4


@pytest.mark.slow
def test_an_env_that_draws_nothing_shows_its_image_or_is_refused(tmp_path):
    dqnx.play(quick(probes.Spot, steps=16 * 2).last, tmp_path / "spot.gif", probes.Spot)
    with Image.open(tmp_path / "spot.gif") as image:
        assert image.height == 320
    with pytest.raises(dqnx.InputError, match="draws nothing"):
        dqnx.play(quick(probes.Constant, steps=32).last, tmp_path / "no.gif", probes.Constant)
