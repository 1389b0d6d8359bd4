"""A build with no code for the GPU, such as TORCH_CUDA_ARCH_LIST=8.0 on an H100."""

from functools import partial

import pytest
import torch

import sceneops
from sceneops import doctor

pytestmark = pytest.mark.cuda


@pytest.fixture
def expected_words():
    built = doctor._read_build().architectures
    gpu = doctor._inspect_machine().gpus[0]
    if doctor.has_code_for(built, gpu.capability):
        pytest.skip("this build has code for the GPU")
    return gpu.name, f"built for {built}", f'TORCH_CUDA_ARCH_LIST="{gpu.architecture}'


# The image check has no kernel of its own.
@pytest.mark.parametrize("family", sorted(doctor.PROBES.keys() - {"image"}))
def test_the_error_names_the_gpu_the_build_and_the_remedy(family, expected_words):
    with pytest.raises(RuntimeError, match="sceneops has no code for this GPU") as error:
        doctor.PROBES[family].call(sceneops, partial(torch.tensor, device="cuda:0"))
    assert [words for words in expected_words if words not in str(error.value)] == []
    assert torch.ones(2, device="cuda:0").sum().item() == 2, "torch must go on working"


def test_the_doctor_says_the_same(expected_words, capsys):
    assert doctor.run_doctor() == 1
    report = capsys.readouterr().out
    assert [words for words in expected_words if words not in report] == []
