"""A MkDocs hook, which adds the pages outside docs/ and the Python reference.

The README's list of pages is the site's navigation too.
"""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
TOP_PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
}
COMPAT = "deformable_detr flownet2 mmcv pointnet2 pytorch3d raft sniklaus spconv torchvision"
MODULES = [
    "sceneops",
    *(
        f"sceneops.{name}"
        for name in ("models", "export", "flow", "detect", "distributed", "onnx", "compat")
    ),
    *(f"sceneops.compat.{name}" for name in COMPAT.split()),
]
LINK = re.compile(r"\[([^\]]*)\]\((?!https?:)([^)#\s]+)(#[^)\s]*)?\)")


def place_in_site(path: Path) -> str | None:
    name = path.resolve().relative_to(ROOT.resolve()).as_posix()
    return name.removeprefix("docs/") if name.startswith("docs/") else TOP_PAGES.get(name)


def on_config(config: Any) -> None:
    listing = (ROOT / "README.md").read_text().partition("\n## Pages\n")[2]
    config.nav = [{"Home": "index.md"}]
    for topic, links in re.findall(r"^\| (\w[^|]*) \| (\[.*) \|$", listing, re.MULTILINE):
        pages = [{title: place_in_site(ROOT / path)} for title, path, _ in LINK.findall(links)]
        config.nav.append({topic: pages})
    config.nav.append({"Python reference": [{name: f"{name}.md"} for name in MODULES]})


def on_files(files: Files, config: Any) -> None:
    for name, place in TOP_PAGES.items():
        files.append(File.generated(config, place, abs_src_path=str(ROOT / name)))
    for name in MODULES:
        files.append(File.generated(config, f"{name}.md", content=f"# `{name}`\n\n::: {name}\n"))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    folder = ROOT if page.file.src_uri in TOP_PAGES.values() else ROOT / "docs"

    def moved(link: re.Match[str]) -> str:
        text, path, anchor = link.groups("")
        place = place_in_site(folder / path)
        return f"[{text}]({place}{anchor})" if place else text  # The site holds no sources.

    return LINK.sub(moved, markdown)
