import doctest
import re
import runpy
import shlex
from pathlib import Path

import pytest

from dqnx.cli.parser import parse
from dqnx.settings import DECLARED, check_preset, parse_settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run_and_the_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {"__name__": "example"})
    session = doctest.DocTestParser().get_doctest("\n".join(blocks(page, "pycon")), {}, "", "", 0)
    assert doctest.DocTestRunner().run(session).failed == 0
    for line in re.findall(r"(?:^|&& )dqnx (.*)", "".join(blocks(page, "sh")), re.M):
        options = parse(shlex.split(line, comments=True))[1]
        parse_settings({name: options[name] for name in options.keys() & DECLARED.keys()})
        check_preset(options.get("preset"))
    for link, anchor in re.findall(r"\]\(([\w./-]*)(?:#(.*?))?\)", page.read_text("utf-8")):
        target = page.parent / link if link else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (link, anchor)


def test_the_settings_page_is_up_to_date():
    maker = runpy.run_path(ROOT / "docs" / "make_settings.py")
    assert maker["PAGE"].read_text("utf-8") == maker["page"]()
