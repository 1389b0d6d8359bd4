"""Labels are compared for equality, in full."""

from math import inf, nan

import pytest
import torch

from nms import oracle, samples, switches
from nms.routes import assert_every_route_keeps

LABELS = {
    "256_apart": torch.tensor([0, 256, 512, -256, 65_536]),
    "high_bits": torch.tensor([0, 2**31, 2**32, 2**33, 2**62, -(2**63)]),
    "equal_halves": torch.tensor([0, 2**32 + 1, 2**33 + 2, -1, 1, 2**32]),
    "neighbours_beyond_float64": torch.tensor([2**63 - 1, 2**63 - 2, 2**53, 2**53 + 1]),
    "equal_hashes": torch.tensor(switches.labels_with_equal_hashes()),
    "bool": torch.tensor([False, True]),
    "uint8": torch.tensor([0, 128, 255], dtype=torch.uint8),
    "int8": torch.tensor([0, -128, 127], dtype=torch.int8),
    "int16": torch.tensor([0, 256, -256], dtype=torch.int16),
    "int32": torch.tensor([2**24, 2**24 + 1, -(2**31)], dtype=torch.int32),
    "float16": torch.tensor([0, 0.5, 1], dtype=torch.float16),
    "bfloat16": torch.tensor([0, 0.5, 1e30], dtype=torch.bfloat16),
    "float32": torch.tensor([0.0, -0.0, 0.25, 1e30, 2e30, inf, -inf]),
    "float64": torch.tensor([1, 1 + 2**-52, 1e300, 2e300], dtype=torch.float64),
}


def assert_same_as_oracle(idxs, threshold, device):
    boxes, scores = samples.clusters(len(idxs), 50), samples.tied_scores(len(idxs))
    expected = oracle.nms(boxes, scores, threshold, idxs)
    assert_every_route_keeps(expected, device, boxes, scores, threshold, idxs)


@pytest.mark.parametrize("name", LABELS)
def test_labels(name, device):
    values = LABELS[name]
    assert_same_as_oracle(values[torch.randint(len(values), (300,))], 0.4, device)


def test_all_nans_are_one_label(device):
    boxes, idxs = samples.clusters(1).repeat(4, 1), torch.tensor([nan, 0, -nan, nan])
    assert_every_route_keeps([0, 1], device, boxes, samples.falling_scores(4), 0.5, idxs)


@pytest.mark.parametrize("threshold", [-0.5, 0.0, 0.5])
@pytest.mark.parametrize("count", [1, 80, 700])
def test_number_of_labels(count, threshold, device):
    assert_same_as_oracle(torch.randint(count, (1100,)), threshold, device)
