"""The synthetic data, the loss and the training loop."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from sceneops.models import NarrowPWCNet
from sceneops.models.pwcnet import train
from sceneops.models.pwcnet.training.loss import matching_loss, multiscale_loss
from sceneops.models.pwcnet.training.muon import Muon
from sceneops.models.pwcnet.training.scenes import SceneRenderer
from sceneops.models.pwcnet.training.schedule import learning_rate
from sceneops.models.pwcnet.training.textures import PHOTO_TILES
from sceneops.models.pwcnet.training.trainer import BatchShape, Trainer

import sceneops


@pytest.fixture(scope="module")
def renderer():
    torch.manual_seed(0)
    return SceneRenderer(torch.device("cpu"), tiles=2)


def gradients(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("cutouts", [0, 8])
def test_the_flow_explains_the_frames_better_than_any_near_it(renderer, cutouts):
    frames, flow, visible = renderer.render(8, 128, 192, cutouts, shiny=0)
    frame1, frame2 = frames.chunk(2)

    def mismatch(flow):
        return (sceneops.warp(frame2, flow) - frame1).abs().mean(1, keepdim=True)

    # What remains is the blur of resampling.
    least = mismatch(flow)[visible > 0]
    assert least.median() < 1 / 255
    assert least.mean() < mismatch(flow)[visible == 0].mean() / 10
    for offset in torch.tensor([[0.1, 0], [-0.1, 0], [0, 0.1], [0, -0.1]]):
        assert least.mean() < mismatch(flow + offset.view(2, 1, 1))[visible > 0].mean()


def test_motion_runs_from_sub_pixel_to_large_in_every_direction(renderer):
    flow = renderer.render(300, 32, 48, cutouts=0, slowest=0.1).flow
    motion, speed = flow.mean([2, 3]), flow.norm(dim=1).mean([1, 2])
    assert speed.quantile(0.2) < 0.2
    assert speed.quantile(0.98) > 48 / 12
    assert F.normalize(motion).mean(0).norm() < 0.15


def test_the_test_pair_is_not_among_the_textures():
    assert not any("motorcycle" in name for name in PHOTO_TILES)


def test_each_level_is_scored_in_its_own_pixels():
    motion = torch.tensor([24.0, -8.0]).view(1, 2, 1, 1)
    flows = [
        (motion / stride).repeat(1, 1, 128 // stride, 192 // stride).requires_grad_()
        for stride in (8, 4, 4, 2)
    ]
    truth = motion.expand(1, 2, 128, 192)
    at_truth = torch.autograd.grad(multiscale_loss(flows, truth), flows)
    assert all(gradient.abs().max() < 1e-5 for gradient in at_truth)
    falling_short = torch.autograd.grad(multiscale_loss(flows, truth + 1), flows)
    assert all((gradient < 0).all() for gradient in falling_short)


def test_the_scores_are_drawn_to_the_true_match():
    truth = torch.tensor([2.0, 1.0]).view(1, 2, 1, 1).expand(1, 2, 4, 5)
    scores = torch.zeros(1, 20, 20, requires_grad=True)
    matching_loss([truth], scores, truth, torch.ones(1, 1, 4, 5)).backward()
    assert scores.grad[0, 6].argmin() == 6 + 5 + 2


def test_muon_steps_as_torchs_own_does_on_each_matrix():
    weights = [torch.randn(shape) for shape in [(8, 4, 3, 3), (5, 16, 1, 1)]]
    weights[0] = weights[0].contiguous(memory_format=torch.channels_last)
    start = [x.flatten(1).clone() for x in weights]
    matrices = [x.clone() for x in start]
    ours, theirs = Muon(weights), torch.optim.Muon(matrices, lr=0.1, weight_decay=0.025)
    for _ in range(3):
        for weight, matrix in zip(weights, matrices, strict=True):
            matrix.grad = torch.randn_like(matrix)
            weight.grad = matrix.grad.view(weight.shape).clone()
        ours.step(0.1)
        theirs.step()
    for weight, matrix, before in zip(weights, matrices, start, strict=True):
        # Torch's works in bfloat16.
        assert (weight.flatten(1) - matrix).norm() < 0.05 * (matrix - before).norm()


def test_the_learning_rate_warms_up_holds_and_decays():
    rates = [learning_rate(2.0, spent) for spent in (0, 0.01, 0.1, 0.3, 0.7, 1)]
    assert 0 < rates[0] < rates[1] < rates[2] == rates[3] == 2.0 > rates[4] > rates[5] == 0


def test_steps_reach_every_parameter_and_fit_a_repeated_batch(renderer):
    model = NarrowPWCNet(matching=True).to(memory_format=torch.channels_last)
    trainer = Trainer(model, renderer, [BatchShape(1, 64, 128)], 1, use_graphs=False)
    losses = []
    for _ in range(8):
        torch.manual_seed(1)
        trainer.step(2e-4)
        losses.append(trainer.take_mean_loss())
    assert all(parameter.grad.any() for parameter in model.parameters())
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.cuda
def test_a_replayed_graph_draws_new_scenes_and_matches_eager_gradients():
    renderer = SceneRenderer(torch.device("cuda"), tiles=2)
    results = []
    for use_graphs in (False, True):
        torch.manual_seed(0)
        model = NarrowPWCNet(matching=True).to("cuda", memory_format=torch.channels_last)
        trainer = Trainer(model, renderer, [BatchShape(2, 128, 192)], 2, use_graphs)
        torch.manual_seed(1)
        losses = []
        for _ in range(2):
            trainer.step(0.0)
            losses.append(trainer.take_mean_loss())
        results.append((losses, gradients(model)))
    (eager_losses, eager), (replayed_losses, replayed) = results
    assert replayed_losses[0] != replayed_losses[1]
    assert replayed_losses == pytest.approx(eager_losses, rel=0.01)
    assert torch.cosine_similarity(replayed, eager, dim=0) > 0.99


@pytest.mark.long
def test_two_ranks_train_under_torchrun(tmp_path):
    launcher = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    options = ["--device=cpu", "--minutes=0.01", "--batches=1x64x64", "--validation=1x64x128"]
    options += ["--extra-pairs=1", "--tiles=1"]
    run = subprocess.run(
        [sys.executable, "-m", *launcher, "--nproc-per-node=2", "-m", train.__name__, *options],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert run.returncode == 0, run.stderr
    assert "on 2 x cpu" in run.stdout
    assert run.stdout.count("100%") == 1
    assert "validation error" in run.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["narrow.pt"]
    # Biases start at zero.
    assert NarrowPWCNet.from_weights(tmp_path / "narrow.pt").decoder.head.bias.any()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--steps=0", "expected a positive number"),
        ("--batches=4x100x128", "multiples of 64"),
        ("--weights=no-such-file.pt", "No such file"),
        ("--output=no/such/folder/narrow.pt", "in an existing folder"),
    ],
)
def test_bad_options_are_refused_before_training(argument, message, capsys):
    with pytest.raises(SystemExit):
        train.main([argument])
    assert message in capsys.readouterr().err
