"""The synthetic data, the loss and the training loop."""

import subprocess
import sys

import pytest
import torch
from sceneops.models import NarrowPWCNet
from sceneops.models.pwcnet import train
from sceneops.models.pwcnet.training.loss import multiscale_loss
from sceneops.models.pwcnet.training.scenes import SceneRenderer
from sceneops.models.pwcnet.training.schedule import learning_rate
from sceneops.models.pwcnet.training.textures import PHOTO_TILES
from sceneops.models.pwcnet.training.trainer import BatchShape, Trainer

import sceneops


@pytest.fixture(scope="module")
def renderer():
    torch.manual_seed(0)
    return SceneRenderer(torch.device("cpu"))


def colour_mismatch(frames, flow):
    """Frame 1 against frame 2 warped back, at the pixels that stay in view."""
    frame1, frame2 = frames.chunk(2)
    in_view = sceneops.warp(torch.ones_like(frame2), flow)[:, 0] > 0
    return (sceneops.warp(frame2, flow) - frame1).abs().mean(1)[in_view]


def gradients(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("cutouts", [0, 8])
def test_the_flow_explains_the_frames_better_than_any_near_it(renderer, cutouts):
    frames, flow = renderer.render(8, 128, 192, cutouts)
    # The median leaves occlusions out; what remains is the blur of resampling.
    mismatch = colour_mismatch(frames, flow).median()
    assert mismatch < 0.5 / 255
    for offset in torch.tensor([[0.1, 0], [-0.1, 0], [0, 0.1], [0, -0.1]]):
        assert mismatch < colour_mismatch(frames, flow + offset.view(2, 1, 1)).median()


def test_motion_runs_from_sub_pixel_to_large_in_every_direction(renderer):
    motion = renderer.render(400, 8, 8, cutouts=0).flow.mean([2, 3])
    speed = motion.norm(dim=1)
    assert speed.quantile(0.1) < 1
    assert speed.quantile(0.9) > 40
    assert (motion / speed[:, None]).mean(0).norm() < 0.15


def test_the_test_pair_is_not_among_the_textures():
    assert not any("motorcycle" in name for name in PHOTO_TILES)


def test_each_level_is_scored_in_its_own_pixels():
    motion = torch.tensor([24.0, -8.0]).view(1, 2, 1, 1)
    flows = [
        (motion / stride).repeat(1, 1, 128 // stride, 192 // stride).requires_grad_()
        for stride in (64, 32, 16, 8, 4, 4)
    ]
    truth = motion.expand(1, 2, 128, 192)
    at_truth = torch.autograd.grad(multiscale_loss(flows, truth), flows)
    assert all(gradient.abs().max() < 1e-5 for gradient in at_truth)
    falling_short = torch.autograd.grad(multiscale_loss(flows, truth + 1), flows)
    assert all((gradient < 0).all() for gradient in falling_short)


def test_the_learning_rate_warms_up_holds_and_decays():
    rates = [learning_rate(2.0, spent) for spent in (0, 0.01, 0.1, 0.3, 0.7, 1)]
    assert 0 < rates[0] < rates[1] < rates[2] == rates[3] == 2.0 > rates[4] > rates[5] == 0


def test_steps_reach_every_parameter_and_fit_a_repeated_batch(renderer):
    model = NarrowPWCNet().to(memory_format=torch.channels_last)
    trainer = Trainer(model, renderer, [BatchShape(1, 64, 128)], use_graphs=False)
    losses = []
    for _ in range(8):
        torch.manual_seed(1)
        trainer.step(2e-4)
        losses.append(trainer.take_mean_loss())
    assert all(parameter.grad.any() for parameter in model.parameters())
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.cuda
def test_a_replayed_graph_draws_new_scenes_and_matches_eager_gradients():
    renderer = SceneRenderer(torch.device("cuda"))
    results = []
    for use_graphs in (False, True):
        torch.manual_seed(0)
        model = NarrowPWCNet().to("cuda", memory_format=torch.channels_last)
        trainer = Trainer(model, renderer, [BatchShape(2, 128, 192)], use_graphs)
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
        ("--output=no/such/folder/narrow.pt", "in an existing folder"),
    ],
)
def test_bad_options_are_refused_before_training(argument, message, capsys):
    with pytest.raises(SystemExit):
        train.main([argument])
    assert message in capsys.readouterr().err
