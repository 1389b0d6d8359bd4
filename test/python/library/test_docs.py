"""The manual's Python samples run, its links lead somewhere, and it leaves nothing out."""

import re

import pytest
import torch

import sceneops
from support.checkout import CHECKOUT
from support.manual import PAGES, TUTORIALS, run_sample
from support.torchscript import PRIVATE_SINCE_2_16

# Of a sample under "<!-- Not run: REASON -->", only the imports run.
SAMPLE = re.compile(r"^(<!-- Not run: [^\n]+ -->\n)?```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
FENCED = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
LINK = re.compile(r'(?:\]\(|\b(?:src|srcset|href)=")(?!https?:)([^)"#\s]*)#?([^)"\s]*)[)"]')


def samples(page):
    return SAMPLE.findall(page.read_text())


@pytest.mark.parametrize(
    "page", [x for x in PAGES if samples(x) and x not in TUTORIALS], ids=lambda page: page.stem
)
def test_samples_run_and_give_what_they_state(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in PRIVATE_SINCE_2_16:  # A sample must run on every torch.
        assert f"torch.jit.{name}(" not in "".join(sample for _, sample in samples(page))
    names = {}
    for is_not_run, sample in samples(page):
        run_sample(sample, names, only_imports=bool(is_not_run))


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in LINK.findall(prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    linked = {CHECKOUT / path for path, _ in LINK.findall(prose(PAGES[0]))}
    assert not set(PAGES[1:]) - linked


def test_every_public_name_is_documented():
    prefix = "sceneops::"
    registered = torch._C._dispatch_get_all_op_names()
    operators = {name.removeprefix(prefix) for name in registered if name.startswith(prefix)}
    public = {name for name in operators if not name.startswith("_")} | set(sceneops.__all__)
    manual = "".join(map(prose, PAGES))
    assert sorted(public - set(re.findall(r"`(?:sceneops\.)?(\w+)", manual))) == []
