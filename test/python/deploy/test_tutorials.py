"""Each tutorial's commands and Python run in order, and give what they state."""

import os
import re
import sys
from pathlib import Path

import pytest

import sceneops
from deploy.commands import output_of
from support.checkout import CHECKOUT
from support.manual import TUTORIALS, run_sample

BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.long
@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_tutorial(page, tmp_path, monkeypatch):
    text = page.read_text()
    if "video-flow" in text and not Path("/usr/include/opencv4/opencv2/videoio.hpp").exists():
        pytest.skip("OpenCV's C++ files are not installed: apt install libopencv-videoio-dev")
    for name in re.findall(r"export hf:(\S+)", text):
        pytest.importorskip("support.hf").skip_unless_downloaded(name)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    folders = Path(sceneops.runner_path()).parent, Path(sys.executable).parent, os.environ["PATH"]
    # A build against another environment has no `sceneops` command there.
    command = 'sceneops() { "$INTERPRETER" -m sceneops "$@"; }\n'
    environment = {"PATH": os.pathsep.join(map(str, folders)), "INTERPRETER": sys.executable}
    names = {}
    for language, block in BLOCK.findall(text):
        if language == "sh":
            output_of("bash", "-ec", command + block, **environment)
        else:
            run_sample(block, names)
