"""`optimize` changes how a model computes, and never what."""

import copy
import io
import random
from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn
from torch.export import Dim
from torch.nn.utils import parametrizations, parametrize, prune
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.resnet import Bottleneck
from torchvision.ops import FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

import sceneops
from sceneops import jit
from sceneops.export.optimize import optimize
from support.tensors import dtype_name

PRECISIONS = [torch.float32, torch.float16, torch.bfloat16]


class Operators(TorchDispatchMode):
    """The names of the operators that run, but for those that only make a view."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        if not function.is_view:
            self.names.append(function.overloadpacket.__name__)
        return function(*args, **(kwargs or {}))


def operators(model, *inputs):
    with torch.no_grad(), Operators() as seen:
        model(*inputs)
    return seen.names


def conv(inputs=8, outputs=8, size=3, **options):
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, **options)


def block():
    return nn.Sequential(conv(), nn.BatchNorm2d(8), nn.ReLU(inplace=True))


def trained(model):
    for layer in model.modules():
        if getattr(layer, "running_var", None) is not None:
            for tensor in (layer.running_var, layer.running_mean, layer.weight, layer.bias):
                tensor.data.uniform_(0.5, 1.5)
            layer.running_mean.data -= 1
    return model.eval()


def assert_same(actual, expected, dtype=torch.float32):
    """Also in structure, dtype and layout."""
    (actual, structure), (expected, wanted) = tree_flatten(actual), tree_flatten(expected)
    assert structure == wanted
    for x, y in zip(actual, expected, strict=True):
        if not isinstance(y, Tensor):
            assert x == y
            continue
        assert x.is_contiguous() == y.is_contiguous()
        # A GPU's float32 convolutions round as float16 does.
        eps = max(torch.finfo(dtype).eps, 2**-10 if x.is_cuda else 2**-17)
        torch.testing.assert_close(x, y, rtol=0, atol=4 * eps * y.abs().max().item())


def check(model, dtype=torch.float32, calls=None):
    """Compares a series of calls, with what they do to their arguments. Returns the copy."""
    model = trained(model)
    before = copy.deepcopy(model.state_dict()), [type(x) for x in model.modules()]
    fast = optimize(model, dtype)
    assert [type(x) for x in model.modules()] == before[1]
    torch.testing.assert_close(model.state_dict(), before[0], rtol=0, atol=0)
    for seed, inputs in enumerate(calls or [(torch.randn(2, 8, 6, 6) + x,) for x in (-1, 1, 0)]):
        outcomes = []
        for module in (fast, model):
            random.seed(seed)
            torch.manual_seed(seed)
            arguments = copy.deepcopy(inputs)
            with torch.no_grad():
                outcomes.append((module(*arguments), arguments))
        assert_same(*outcomes, dtype)
    return fast


def small_backbone(norm):
    body = nn.Sequential(OrderedDict(conv1=conv(3, 32, 7, stride=2, bias=False), bn1=norm(32)))
    body.relu, body.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    for name in ("layer1", "layer2"):
        shortcut = nn.Sequential(conv(32, 32, 1, stride=2, bias=False), norm(32))
        blocks = Bottleneck(32, 8, 2, shortcut, norm_layer=norm), Bottleneck(32, 8, norm_layer=norm)
        body.add_module(name, nn.Sequential(*blocks))
    taps = {"layer1": "0", "layer2": "1"}
    return BackboneWithFPN(body, taps, [32, 32], 16, LastLevelP6P7(16, 16))


NORMS = {
    "batch": nn.BatchNorm2d,
    "frozen": FrozenBatchNorm2d,
    "frozen_without_epsilon": lambda channels: FrozenBatchNorm2d(channels, eps=0.0),
}


@pytest.mark.parametrize(("norm", "dtype"), [*zip(NORMS, PRECISIONS, strict=True)], ids=NORMS)
def test_a_backbone_is_its_convolutions_alone(device, norm, dtype):
    model = small_backbone(NORMS[norm]).to(device)
    x = torch.rand(2, 3, 70, 90, device=device)
    fast = check(model, dtype, [(x,), (x.contiguous(memory_format=torch.channels_last),)])
    convolutions = sum(isinstance(layer, nn.Conv2d) for layer in model.modules())
    names = operators(fast, x.to(dtype, memory_format=torch.channels_last))
    assert sorted(names) == ["_fused_conv2d"] * convolutions + ["relu"]  # P6 is also a result.
    assert sum(x.numel() for x in fast.parameters() if x.dim() != 1) == 0


def test_the_copy_saves_in_every_way():
    model, dtype = trained(small_backbone(FrozenBatchNorm2d)), torch.float16
    fast = copy.deepcopy(optimize(model, dtype))
    seen, unseen = torch.rand(2, 3, 200, 256), torch.rand(3, 3, 130, 170)
    sizes = (dict.fromkeys((0, 2, 3), Dim.DYNAMIC),)
    forms = [torch.export.export(fast, (seen,), dynamic_shapes=sizes).module()]
    for module in (jit.script(fast), jit.trace(fast, seen, strict=False)):
        content = io.BytesIO()
        jit.save(module, content)
        forms.append(jit.load(io.BytesIO(content.getvalue())))
    for form in forms:
        assert_same(dict(form(unseen)), dict(model(unseen)), dtype)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.norm = conv(), conv(), nn.BatchNorm2d(8)
        self.block, self.blocks = block(), nn.ModuleList([block(), block()])
        self.register_buffer("state", torch.ones(1, 8, 1, 1))
        self.calls, self.history = 0, []

    def reset(self):
        self.state.fill_(3)


FORWARDS = {}
SEEN = []


def case(forward):
    FORWARDS[forward.__name__] = forward
    return forward


@case
def views_a_map(self, x):
    y = self.block(x)
    n, c, h, w = y.shape
    return y.view(n, -1), self.a(x).view(n, c, h * w)


@case
def views_a_channels_last_map(self, x):
    return (
        self.block(x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2))
        .permute(0, 2, 3, 1)
        .view(-1)
    )


@case
def activates_in_place_what_others_use(self, x):
    y = self.a(x)
    before = self.b(y)
    F.relu(y, inplace=True)
    return before, y, self.b(y) + y


@case
def uses_what_a_norm_takes(self, x):
    y = self.a(x)
    return self.norm(y).relu(), y


@case
def adds_through_an_alias(self, x):
    y = alias = self.a(x)
    y += self.b(x)
    y /= 2
    return self.b(alias), alias


@case
def writes_through_a_view(self, x):
    y = self.block(x)
    y[:, :2].mul_(3)
    y[:, 4] = 1
    return self.b(y)


@case
def changes_its_input(self, x):
    y = self.a(x)
    x.relu_()
    x += self.block(x)
    return self.b(y + x)


@case
def counts_with_sizes(self, x):
    size = other = x.size(2)
    other += 2
    return F.interpolate(self.block(x), (size, other))


@case
def broadcasts(self, x):
    pooled = self.a(F.adaptive_avg_pool2d(x, 1))
    y = self.block(x)
    return self.b(y) + pooled, self.b(F.adaptive_avg_pool2d(y, 1)) + y


@case
def scales_and_shifts(self, x):
    along_rows = self.a(x) * self.state.view(8)[:6]
    return (
        self.b((2 - self.a(x) * self.state) / 4 - 1),
        self.b(1 / (self.a(x).abs() + 1)),
        along_rows,
    )


@case
def pools_and_activates(self, x):
    y = F.leaky_relu(F.max_pool2d(self.a(x), 2), -0.5)
    z = F.max_pool2d(F.leaky_relu(self.a(x), -0.5), 2)
    return y, z, F.max_pool2d(self.b(x), 4, ceil_mode=True), F.leaky_relu(F.leaky_relu(self.b(x)))


@case
def joins_and_gates(self, x):
    y = F.silu(self.a(x))
    gate = self.b(F.adaptive_avg_pool2d(y, 1)).sigmoid()
    return self.block(torch.cat([y * gate, self.b(x)], 2)), y.dtype


@case
def activates_in_other_ways(self, x):
    y = F.max_pool2d(F.silu(self.a(x) * 8), 2)
    return F.relu6(self.b(y) * 8, inplace=True), F.hardswish(self.a(y)).relu()


@case
def takes_one_image(self, x):
    return self.b(self.a(x[0]).relu())


@case
def branches_on_data(self, x):
    return self.block(x) if x.mean() > 0 else self.a(x)


@case
def asks_for_types(self, x):
    return self.block(x) if isinstance(x, Tensor) and torch.is_tensor(x) else self.a(x)


@case
def catches_an_error(self, x):
    try:
        x = x * int(x.size(0))
    except Exception:
        x = -x
    return self.block(x)


@case
def draws_numbers(self, x):
    return self.block(x) + torch.rand(1)


@case
def draws_numbers_in_python(self, x):
    return self.block(x) * random.random()


@case
def counts_calls(self, x):
    self.calls += 1
    return self.block(x) * self.calls


@case
def keeps_a_list(self, x):
    self.history.append(self.block(x))
    return sum(self.history)


@case
def keeps_a_global_list(self, x):
    SEEN.append(x)
    return self.block(SEEN.pop())


@case
def changes_a_buffer(self, x):
    y = self.b(self.a(x) * self.state)
    self.state[:, :4].mul_(2)
    return y


@case
def fills_a_new_tensor(self, x):
    total = torch.zeros(1)
    total += self.block(x).mean()
    return total


@case
def reads_children(self, x):
    y = F.conv2d(self.a(x), self.a.weight, None, 1, 1) * self.block[0].weight.mean()
    return self.block(y) * self.block[1].running_var.sum() * self.b.out_channels


@case
def reads_all_parameters(self, x):
    return self.block(x) * sum(p.abs().mean() for p in self.parameters())


@case
def calls_into_children(self, x):
    taps = [self.block[:2](x), self.block(x)]
    for stage in self.blocks:
        for layer in stage:
            x = layer(x)
            if isinstance(layer, nn.Conv2d) or type(layer) is nn.BatchNorm2d:
                taps.append(x.clone())
    return taps


@case
def changes_weights(self, x):
    self.block[0].weight.mul_(0.5)
    self.a.bias.data = self.a.bias + 1
    return self.block(self.a(x))


@case
def changes_settings(self, x):
    self.a.stride = (2, 2) if x.mean() > 0.5 else (1, 1)
    self.blocks[0].train()
    return self.blocks[0](self.a(x))


@case
def chooses_its_precision(self, x):
    with torch.autocast("cpu", enabled=False):
        return self.block(x)


@case
def uses_our_operators(self, x):
    y = self.block(x)
    return sceneops.cost_volume(y, sceneops.warp(y, self.a(y)[:, :2] / 64, 1.0, 0.0), 1)


def make(name):
    return type(name, (Model,), {"forward": FORWARDS[name]})()


@pytest.mark.parametrize("name", FORWARDS)
def test_results_stay(name):
    check(make(name))
    check(nn.Sequential(block(), make(name)), torch.float16)


@pytest.mark.parametrize(
    "name", ["views_a_map", "joins_and_gates", "branches_on_data", "counts_calls", "keeps_a_list"]
)
def test_what_surrounds_the_layers_does_not_stop_their_fusion(name):
    names = operators(optimize(make(name), torch.float16), torch.randn(1, 8, 6, 6))
    assert "_fused_conv2d" in names
    assert not [x for x in names if x == "convolution" or "batch_norm" in x]


def test_optional_arguments():
    class Masked(Model):
        def forward(self, x, mask=None):
            return self.block(x if mask is None else x * mask)

    class Parent(nn.Module):
        def __init__(self):
            super().__init__()
            self.child = Masked()

        def forward(self, x, mask):
            return self.child(self.child(x), mask)

    x = torch.randn(1, 8, 4, 4)
    check(Masked(), calls=[(x,), (x, x)])
    check(Parent(), calls=[(x, None), (x, x)])


def test_a_parent_that_changes_a_shared_child():
    class Scaled(Model):
        def forward(self, x):
            return self.b(self.a(x) * self.state)

    class Resetting(nn.Module):
        def __init__(self, child):
            super().__init__()
            self.child = child

        def forward(self, x):
            if x.isfinite().all():
                self.child.reset()
            return x

    shared = Scaled()
    check(nn.Sequential(shared, Resetting(shared)))


def test_layers_that_are_shared_subclassed_or_unusual():
    class Standardized(nn.Conv2d):
        def _conv_forward(self, x, weight, bias):
            return super()._conv_forward(x, weight - weight.mean(), bias)

    class Negated(nn.BatchNorm2d):
        def forward(self, x):
            return -super().forward(x)

    shared, patched = conv(), conv()
    patched.forward = torch.neg
    model = nn.Sequential(
        *(shared, nn.BatchNorm2d(8), shared, nn.BatchNorm2d(8), patched),
        *(Standardized(8, 8, 1), nn.BatchNorm2d(8), conv(), Negated(8)),
        *(conv(padding_mode="reflect"), nn.BatchNorm2d(8), nn.Conv2d(8, 5, 2, padding="same")),
        *(conv(5, 7), nn.ReLU(), conv(7, 8), nn.BatchNorm2d(8, track_running_stats=False)),
        *(nn.ConvTranspose2d(8, 8, 2, 2), nn.BatchNorm2d(8), nn.Dropout(), nn.GroupNorm(2, 8)),
    )
    with pytest.warns(UserWarning, match="padding='same'"):
        check(model)


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
def test_reparametrized_weights():
    class Noisy(nn.Module):
        def forward(self, weight):
            return weight * torch.rand(1)

    wrappers = nn.utils.weight_norm, parametrizations.weight_norm, parametrizations.spectral_norm
    layers = [wrap(conv()) for wrap in wrappers] + [prune.l1_unstructured(conv(), "weight", 0.5)]
    fast = check(nn.Sequential(*layers))
    assert operators(fast, torch.ones(1, 8, 2, 2)).count("_fused_conv2d") == 4
    check(nn.Sequential(parametrize.register_parametrization(conv(), "weight", Noisy()), block()))


def test_hooks_still_run():
    model = nn.Sequential(block(), block(), block())
    model[0][0].register_forward_hook(lambda layer, _, y: y * layer.weight.max())
    model[1].register_forward_pre_hook(lambda _, inputs: inputs[0].flip(2))
    model.register_forward_hook(lambda _, __, y: y.view(-1))
    check(model, torch.float16)


@pytest.mark.parametrize("way", ["closure", "method", "container"])
def test_hooks_that_collect_features(way):
    class Tapped(Model):
        def __init__(self):
            super().__init__()
            taps = self.taps = {}
            hooks = {
                "closure": lambda _, __, y: self.taps.update(first=y),
                "method": self.keep,
                "container": lambda _, __, y: taps.update(first=y),
            }
            self.block[1].register_forward_hook(hooks[way])

        def keep(self, _, __, y):
            self.taps["first"] = y

        def forward(self, x):
            return [self.b(self.block(x)), *self.taps.values()]

    check(Tapped(), torch.float16)
    used = Tapped()
    used(torch.ones(1, 8, 2, 2))
    check(used)


def test_coordinates_keep_their_precision():
    class Refining(nn.Module):
        def __init__(self):
            super().__init__()
            self.update, self.gate, self.box = conv(2, 2), conv(2, 2), nn.Linear(4, 4)
            self.register_buffer("origin", torch.full((1, 2, 1, 1), 5000.25))
            for layer in (self.update, self.gate):
                layer.weight.data *= 1e-5

        def forward(self, xy):
            moved = xy + self.update(xy)
            return moved, self.gate(xy) + self.origin, self.box(moved), xy.round().long()

    model, xy = Refining().eval(), 3000 + torch.rand(1, 2, 4, 4)
    for result, expected in zip(optimize(model, torch.bfloat16)(xy), model(xy), strict=True):
        torch.testing.assert_close(result, expected, rtol=0, atol=0.01)


def test_large_linear_layers_take_the_precision(device):
    model = nn.Sequential(nn.Linear(3, 64), nn.Linear(64, 128), nn.Softmax(1), nn.Linear(128, 4))
    fast = check(model.to(device), torch.float16, [(torch.randn(5, 3, device=device),)])
    assert sorted(x.numel() for x in fast.buffers() if x.dtype == torch.float16) == [128, 64 * 128]
    x = torch.randn(5, 3, device=device)
    for form in [jit.script(fast), jit.trace(fast, x)]:
        assert_same(form.cpu()(x.cpu()), model.cpu()(x.cpu()), torch.float16)


def test_weights_that_half_cannot_hold_once_folded():
    model = trained(nn.Sequential(conv(bias=False), FrozenBatchNorm2d(8, eps=0.0)))
    model[1].running_var.fill_(1e-14)
    x = torch.randn(1, 8, 4, 4)
    assert_same(optimize(model, torch.float16)(x), model(x), torch.float16)


@pytest.mark.parametrize("own", [torch.float64, torch.bfloat16], ids=dtype_name)
def test_a_model_in_another_dtype_keeps_it(own):
    check(
        block().to(own),
        torch.float16 if own is torch.float64 else own,
        [(torch.rand(1, 8, 4, 4, dtype=own),)],
    )


def test_a_second_optimisation_changes_nothing():
    fast = optimize(trained(nn.Sequential(block(), make("branches_on_data"))), torch.float16)
    x = torch.randn(1, 8, 4, 4)
    assert optimize(fast, torch.float16)(x).equal(fast(x))


def test_a_module_may_serve_itself():
    class Own(Model):
        def forward(self, x):
            return self.block(x)

        def _for_serving(self, dtype):
            return optimize(self.block if self.calls == 0 else self, dtype)

    class Reaching(nn.Module):
        def __init__(self):
            super().__init__()
            self.own = Own()

        def forward(self, x):
            return self.own(self.own.a(x))

    assert isinstance(check(nn.Sequential(block(), Own()))[1], nn.Sequential)
    assert isinstance(check(Reaching()).own, Own)
    general = Own()
    general.calls = 1
    assert "_fused_conv2d" in operators(check(general), torch.ones(1, 8, 2, 2))


def test_a_detector_still_scripts():
    detector = torchvision.models.detection.RetinaNet(
        small_backbone(FrozenBatchNorm2d),
        num_classes=2,
        min_size=64,
        anchor_generator=torchvision.models.detection.rpn.AnchorGenerator([(8,)] * 4, [(1.0,)] * 4),
        score_thresh=0.0,
        detections_per_img=1,
    )
    fast, x = optimize(trained(detector), torch.float16), torch.rand(3, 64, 64)
    assert "convolution" not in operators(fast, [x])
    with pytest.warns(UserWarning, match="always returns"):
        _, (found,) = jit.script(fast)([x])
    assert_same(found["scores"], detector([x])[0]["scores"], torch.float16)


@pytest.mark.filterwarnings("ignore:.*LeafSpec")
def test_graph_modules():
    model, x = trained(nn.Sequential(block(), block())), torch.randn(2, 8, 6, 6)
    for graph in (torch.fx.symbolic_trace(model), torch.export.export(model, (x,)).module()):
        assert_same(optimize(graph, torch.float16)(x), model(x), torch.float16)


def test_torchscript_stays_as_it_is():
    model = nn.Sequential(block(), jit.script(block()))
    with pytest.warns(UserWarning, match="TorchScript already keep their precision"):
        check(model, torch.float16)
    check(model[1])


def test_wrong_arguments():
    with pytest.raises(ValueError, match="expected float32, float16 or bfloat16"):
        optimize(block(), torch.float64)
    with pytest.raises(TypeError, match=r"expected a torch\.nn\.Module, got function"):
        optimize(block)
