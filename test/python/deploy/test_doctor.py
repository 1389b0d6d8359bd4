"""`sceneops doctor` on this machine, and on described ones."""

import warnings

import pytest
import torch

import sceneops
from sceneops import doctor
from sceneops._library import rebuild_command
from sceneops.doctor import PROBES, Build, Gpu, Machine, has_code_for, run_doctor
from support.checkout import FAMILIES

H100 = Gpu("cuda:0", "NVIDIA H100", (9, 0))


def describe(monkeypatch, build, *gpus):
    monkeypatch.setattr(doctor, "_read_build", lambda: build)
    monkeypatch.setattr(doctor, "_inspect_machine", lambda: Machine("2.11.0", "13.0", gpus))


def report(capsys, status):
    found = run_doctor()
    text = capsys.readouterr().out
    assert found == status, text
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.fixture
def _quick_runner(monkeypatch):
    """The real one takes a second to load torch."""
    monkeypatch.setattr(sceneops, "runner_path", lambda: "true")


@pytest.fixture
def _no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_every_family_has_a_probe():
    assert set(PROBES) == FAMILIES


def test_a_sound_installation(device, monkeypatch, capsys):
    if device == "cpu":
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    lines = report(capsys, 0)
    assert f"torch {torch.__version__} {torch.__version__}" in lines
    verdicts = ", ".join(f"{family} ok" for family in PROBES)
    assert f"{'cpu' if device == 'cpu' else 'cuda:0'} {verdicts}" in lines
    assert (
        any(line.startswith("architectures none") for line in lines) != sceneops.built_with_cuda()
    )
    assert lines[-3:] == ["sceneops-run ok", "", "No problems found."]


@pytest.mark.usefixtures("_quick_runner")
def test_a_gpu_with_no_code(monkeypatch, capsys):
    describe(monkeypatch, Build("2.11.0", "13.0.88", "8.0"), H100, Gpu("cuda:1", "T4", (7, 5)))
    lines = report(capsys, 1)
    assert "architectures 8.0 9.0 (cuda:0, NVIDIA H100), 7.5 (cuda:1, T4)" in lines
    assert lines[-2] == (
        "Problem: sceneops has no code for NVIDIA H100 (compute capability 9.0): it was built for "
        f'8.0. Build it again with: TORCH_CUDA_ARCH_LIST="9.0 7.5" {rebuild_command()}'
    )


@pytest.mark.usefixtures("_quick_runner")
def test_a_gpu_and_a_build_without_cuda(monkeypatch, capsys):
    describe(monkeypatch, Build("2.11.0", why_no_cuda="no CUDA toolkit was found"), H100)
    problem = report(capsys, 1)[-1]
    assert "NVIDIA H100 cannot be used" in problem
    assert "no CUDA toolkit was found" in problem
    assert problem.endswith(f"CMAKE_ARGS=-DSCENEOPS_CUDA=ON {rebuild_command()}")


@pytest.mark.usefixtures("_quick_runner")
def test_a_driver_that_is_too_old_is_quoted(monkeypatch, capsys):
    monkeypatch.setattr(
        torch.cuda, "is_available", lambda: warnings.warn("The driver is too old", stacklevel=1)
    )
    assert any(line.endswith("no GPU (The driver is too old)") for line in report(capsys, 0))


@pytest.mark.usefixtures("_no_gpu", "_quick_runner")
def test_a_wrong_result_and_an_error_are_both_reported(monkeypatch, capsys):
    monkeypatch.setattr(sceneops, "nms", lambda *_: torch.tensor([0]))
    monkeypatch.setattr(sceneops, "chamfer", lambda *_: 1 / 0)
    lines = report(capsys, 1)
    assert any("correlation ok" in line and "nms FAILED" in line for line in lines)
    assert "Problem: nms on cpu: expected [1, 2], got [0]" in lines
    assert "Problem: chamfer on cpu: division by zero" in lines
    assert lines[-1].endswith(rebuild_command())


@pytest.mark.usefixtures("_no_gpu")
@pytest.mark.parametrize("fault", ["libc10.so: cannot open", "No such file"])
def test_a_runner_that_does_not_start(fault, tmp_path, monkeypatch, capsys):
    runner = tmp_path / "sceneops-run"
    if fault != "No such file":
        runner.write_text(f"#!/bin/sh\necho '{fault}' >&2; exit 127\n")
        runner.chmod(0o755)
    monkeypatch.setattr(sceneops, "runner_path", lambda: str(runner))
    problem = report(capsys, 1)[-1]
    assert problem.startswith("Problem: sceneops-run does not start")
    assert fault in problem


@pytest.mark.parametrize(
    ("architectures", "served", "not_served"),
    [
        ("8.0", [(8, 0), (8, 9)], [(7, 5), (9, 0)]),
        ("8.6", [(8, 6)], [(8, 0)]),
        ("7.5 8.0 8.6 9.0+PTX", [(8, 9)], [(8, 7)]),
        ("8.7", [(8, 7)], [(8, 6), (8, 9)]),
        ("8.0+PTX", [(8, 7)], [(7, 5)]),
        ("5.2 6.1 7.0", [(5, 2), (6, 1), (7, 5)], [(5, 3), (6, 2), (7, 2)]),
        ("7.5 9.0+PTX", [(7, 5), (9, 0), (12, 0)], [(8, 0)]),
        ("compute_75", [(7, 5), (9, 0)], [(7, 0)]),
        ("10.0a+PTX", [(10, 0)], [(10, 3), (12, 0)]),
        ("10.0f+PTX", [(10, 0), (10, 3)], [(12, 0)]),
    ],
)
def test_which_gpus_a_list_serves(architectures, served, not_served):
    assert [gpu for gpu in served + not_served if has_code_for(architectures, gpu)] == served
