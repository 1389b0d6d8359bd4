"""The manual's Python samples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Samples that need a download, a file of the user's or other processes.
NEEDS_MORE = re.compile(r'weights="DEFAULT"|fasterrcnn\.pt|kitti\.pth|DistributedDataParallel')


def samples(page):
    found = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [sample for sample in found if not NEEDS_MORE.search(sample)]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("page", list(filter(samples, PAGES)), ids=lambda page: page.stem)
def test_samples_run_and_give_the_shapes_that_they_state(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for sample in samples(page):
        exec(sample, names)
        for name, shape in re.findall(r"^(\w+)[\w, ]* = .*  # \(([\d, ]+)\)", sample, re.MULTILINE):
            assert ", ".join(map(str, names[name].shape)) == shape


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
