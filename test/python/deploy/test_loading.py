"""What `import sceneops` and the `sceneops` command say when the library cannot be used."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch

import sceneops
import sceneops_launcher
from deploy.commands import run
from sceneops import _library
from support.checkout import CHECKOUT

PIP = "-m pip install --no-build-isolation --no-deps --force-reinstall --no-cache-dir"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """An installed package whose library is no library, and which the loader takes for its own."""
    package = tmp_path / "site/sceneops"
    (package / "lib").mkdir(parents=True)
    (package / "lib/libsceneops.so").write_text("not a library")
    record_build(package)
    monkeypatch.setattr(_library, "_PACKAGE", package)
    monkeypatch.setattr(_library, "__file__", str(package / "_library.py"))
    return package


def record_build(package, **changes):
    build = json.loads(Path(sceneops.cmake_prefix_path, "lib/sceneops-build.json").read_text())
    (package / "lib/sceneops-build.json").write_text(json.dumps(build | changes))


def import_error():
    with pytest.raises(ImportError) as error:
        _library._load()
    assert str(error.value).endswith(_library.rebuild_command())
    return str(error.value)


@pytest.mark.parametrize(("found", "words"), [(None, "no CUDA"), ("12.6", "CUDA 12.6")])
def test_the_same_release_with_another_cuda(package, monkeypatch, found, words):
    record_build(package, cuda="13.0.88")
    monkeypatch.setattr(torch.version, "cuda", found)
    assert f"which has {words} in place of CUDA 13.0.88" in import_error()


@pytest.mark.parametrize(("built", "found"), [("", "12.6"), ("", None), ("13.0.88", "13.2")])
def test_a_build_that_fits_reaches_the_loader_whose_reason_is_shown(
    package, monkeypatch, built, found
):
    record_build(package, cuda=built)
    monkeypatch.setattr(torch.version, "cuda", found)
    assert "libsceneops.so: file too short" in import_error()


def test_another_torch_version_is_named_with_the_remedy(monkeypatch):
    built_for = torch.__version__
    monkeypatch.setattr(torch, "__version__", "1.2.3")
    with pytest.raises(ImportError, match=r"torch 1\.2\.3 is installed.*scripts/build") as error:
        _library._check_build()
    assert built_for in str(error.value)


@pytest.mark.parametrize("name", ["libsceneops.so", "sceneops-build.json"])
def test_a_missing_file(package, name):
    (package / "lib" / name).unlink()
    assert f"{name} is missing" in import_error()


def test_a_checkout_is_rebuilt_by_its_script():
    expected = [f"PYTHON={sys.executable}", str(CHECKOUT.resolve() / "scripts/build")]
    assert shlex.split(_library.rebuild_command()) == expected


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({"url": "file:///it%27s%20%24here", "dir_info": {}}, "/it's $here"),
        ({"url": "file:///s", "vcs_info": {"vcs": "git", "commit_id": "ab"}}, "git+file:///s@ab"),
        ({"url": "file:///sceneops.whl", "archive_info": {}}, "."),
    ],
)
def test_an_installation_is_rebuilt_from_its_source(package, monkeypatch, origin, source):
    record = package.parent / "sceneops-0.1.0.dist-info/direct_url.json"
    record.parent.mkdir()
    record.write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(package.parent)
    words = shlex.split(_library.rebuild_command(), comments=True)
    assert words == [sys.executable, *PIP.split(), source]


@pytest.fixture
def command(package):
    """Runs `sceneops` from that package, under a torch of its own making: this source text."""
    site = package.parent
    for file in Path(sceneops.__file__).parent.glob("*.py"):
        shutil.copy(file, package)
    shutil.copytree(Path(sceneops_launcher.__file__).parent, site / "sceneops_launcher")

    def start(torch_source, *words, entry=("-m", "sceneops_launcher")):
        (site / "torch.py").write_text(torch_source)
        return run(sys.executable, *entry, *words, PYTHONPATH=str(site))

    return start


# As much of torch as is used before the versions are compared.
OTHER_TORCH = """
from types import SimpleNamespace
__version__ = "2.9.1+cpu"
version = SimpleNamespace(cuda=None)
cuda = SimpleNamespace(is_available=lambda: False)
Tensor = nn = None
"""
MISMATCH = f"built for torch {torch.__version__}, but torch 2.9.1+cpu is installed"


def test_a_command_under_another_torch_gives_one_line(command):
    process = command(OTHER_TORCH, "demo")
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert MISMATCH in line
    assert PIP in line


RUNNER = "-c", "import sceneops_launcher; exit(sceneops_launcher.run_model())"


def test_the_runner_command_explains_another_torch(command, package):
    record = package.parent / "torch-2.9.1.dist-info/METADATA"
    record.parent.mkdir()
    record.write_text("Name: torch\nVersion: 2.9.1\n")
    process = command(OTHER_TORCH, "--help", entry=RUNNER)
    (line,) = process.stderr.splitlines()
    assert process.returncode == 1
    assert MISMATCH in line


def test_the_runner_command_becomes_the_program():
    process = run(sys.executable, *RUNNER, "no such; model.pt", "--output", "out")
    assert process.returncode == 1
    assert process.stderr.startswith("sceneops-run: no such; model.pt")


def test_missing_build_tools_are_named(package, monkeypatch):
    monkeypatch.setitem(sys.modules, "scikit_build_core", None)
    assert _library.rebuild_command().endswith("pip install scikit-build-core cmake ninja")


def test_the_doctor_works_under_another_torch(command):
    process = command(OTHER_TORCH, "doctor")
    assert (process.returncode, process.stderr) == (1, "")
    rows = [line.split() for line in process.stdout.splitlines()]
    assert ["torch", torch.__version__, "2.9.1+cpu"] in rows
    assert MISMATCH in process.stdout
    assert PIP in process.stdout


def test_the_doctor_works_without_torch(command):
    process = command("raise ModuleNotFoundError(\"No module named 'torch'\")", "doctor")
    assert (process.returncode, process.stderr) == (1, "")
    assert "No module named 'torch'. Install torch first." in process.stdout


def test_the_launcher_hands_over_to_the_command_line(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["sceneops", "demo", "one.png"])
    assert sceneops_launcher.main() == 1
    assert "expected two frames or none" in capsys.readouterr().err
