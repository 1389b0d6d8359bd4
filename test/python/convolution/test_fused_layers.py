"""The fused layers against torch's own, one step at a time in float64."""

import io
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from library.table import reals, strided
from sceneops import jit
from sceneops._convolution import FusedConv2d, join_channels
from support.compare import assert_exact, assert_near
from support.tensors import DTYPES, dtype_name

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=dtype_name)


def convolve_on_the_host(x, weight, bias, *options):
    product = torch._convolution(x.cpu().double(), weight.cpu().double(), bias, *options)
    return product.to(x.dtype).contiguous(memory_format=torch.channels_last).to(x.device)


@pytest.fixture
def no_cudnn(monkeypatch):
    """Leaves the GPU only our kernels, since compute-sanitizer cannot follow cuDNN's on Hopper."""
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_convolution", convolve_on_the_host, "CUDA")
        yield


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=pytest.mark.kernels),
        pytest.param("cuda", marks=pytest.mark.cuda),
        pytest.param("cuda-no_cudnn", marks=[pytest.mark.cuda, pytest.mark.kernels]),
    ]
)
def layer_device(request):
    device, _, fixture = request.param.partition("-")
    if fixture:
        request.getfixturevalue(fixture)
    return device


def packed(tensor, device, dtype):
    return tensor.to(device, dtype, memory_format=torch.channels_last)


def exact(conv):
    """Few binary digits, which TF32 and the half types hold."""
    for parameter in conv.parameters():
        parameter.data = reals(*parameter.shape).round() / 4
    return conv


def joined(maps, multiple=1):
    whole = torch.cat([x.cpu().double() for x in maps], 1)
    return F.pad(whole, (0, 0, 0, 0, 0, -whole.shape[1] % multiple))


def oracle(conv, x, residual=None, appended=(), **options):
    y = conv.double()(x.double())
    if residual is not None:
        if options.get("resize_residual"):
            residual = F.interpolate(residual.float(), y.shape[2:])
        y = y + residual
    y = F.leaky_relu(y, options.get("negative_slope", 1))
    if "activation" in options:
        y = getattr(F, options["activation"])(y)
    if "max_pool" in options:
        y = F.max_pool2d(y, *options["max_pool"])
    y = F.pad(y, (0, 0, 0, 0, 0, options.get("out_channels", y.shape[1]) - y.shape[1]))
    return joined([y, *appended], options.get("multiple", 1))


def plain(inputs=16, outputs=16, size=3, **options):
    return nn.Conv2d(inputs, outputs, size, **{"padding": size // 2, **options})


RELU, LEAKY = {"negative_slope": 0}, {"negative_slope": 0.25}
# The layer, its options, the residual's shape and the appended maps' channels, for 2 x 9 x 11.
LAYERS = {
    "bare": (lambda: plain(bias=False), {}, None, []),
    "bias": (plain, {}, None, []),
    "relu": (plain, RELU, None, []),
    "leaky_dilated": (lambda: plain(dilation=2, padding="same"), LEAKY, None, []),
    "relu6": (plain, {"activation": "relu6"}, (2, 16, 9, 11), []),
    "silu": (lambda: plain(bias=False), {"activation": "silu"}, None, [8]),
    "hardswish": (lambda: plain(16, 5), {"activation": "hardswish"}, None, [3]),
    "residual": (plain, RELU, (2, 16, 9, 11), []),
    "residual_1x1": (lambda: plain(size=1), RELU, (2, 16, 9, 11), []),
    "residual_broadcasts": (plain, RELU, (1, 16, 1, 11), []),
    "residual_of_one_channel": (plain, LEAKY, (2, 1, 9, 11), []),
    "product_broadcasts": (lambda: nn.Conv2d(16, 16, (9, 11)), RELU, (2, 16, 4, 3), []),
    "residual_resized": (plain, {"resize_residual": True}, (2, 16, 5, 4), []),
    "stem": (lambda: plain(3, 32, 7, stride=2), RELU | {"max_pool": (3, 2, 1)}, None, []),
    "wide_pool": (plain, LEAKY | {"max_pool": (5, 1, 2)}, None, []),
    "unaligned_pool": (lambda: plain(5, 3), RELU | {"max_pool": (2, 2, 0)}, None, []),
    "unaligned": (lambda: plain(21, 19), LEAKY, (2, 19, 9, 11), []),
    "half_aligned": (lambda: plain(16, 36), {}, None, []),
    "padded": (lambda: plain(16, 19), RELU | {"out_channels": 32}, None, []),
    "grouped": (lambda: plain(6, 9, groups=3), RELU, None, []),
    "depthwise": (lambda: plain(groups=16, stride=2), RELU, None, []),
    "dense": (plain, LEAKY | {"multiple": 32}, None, [24]),
    "dense_unaligned": (lambda: plain(16, 2), LEAKY | {"multiple": 8}, None, [11, 0, 2]),
    "float_result": (lambda: plain(16, 2), {"float_result": True}, None, []),
    "transposed": (lambda: nn.ConvTranspose2d(5, 2, 3, 2, 1, 1), LEAKY, (2, 2, 18, 22), []),
    "transposed_grouped": (lambda: nn.ConvTranspose2d(4, 6, 2, 2, groups=2), RELU, None, []),
    "unfolded": (lambda: nn.ConvTranspose2d(16, 8, 4, 4), RELU, None, []),
    "unfolded_unaligned": (lambda: nn.ConvTranspose2d(16, 3, 3, 3), RELU, (2, 3, 27, 33), []),
}


@every_dtype
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer(layer_device, name, dtype):
    make, options, residual_shape, appended_channels = LAYERS[name]
    conv = exact(make())
    x = reals(2, conv.in_channels, 9, 11)
    residual = reals(*residual_shape) if residual_shape else None
    appended = [reals(2, channels, 9, 11) for channels in appended_channels]
    layer = FusedConv2d(conv, dtype=dtype, **options).to(layer_device)
    expected = oracle(conv, x, residual, appended, **options)
    for arrange in (lambda x: packed(x, layer_device, dtype), lambda x: x.to(layer_device)):
        rest = None if residual is None else arrange(residual), list(map(arrange, appended))
        result = layer(arrange(x), *rest)
        assert result.dtype == (torch.float32 if "float_result" in options else dtype)
        _, channels, height, width = expected.shape
        assert result.stride() == (height * width * channels, 1, width * channels, channels)
        assert_near(result.to(dtype), expected)
    meta = None if residual is None else residual.to("meta"), [x.to("meta") for x in appended]
    fake = layer.to("meta")(x.to("meta"), *meta)
    assert (fake.shape, fake.stride(), fake.dtype) == (result.shape, result.stride(), result.dtype)


@pytest.mark.parametrize(
    "conv", [plain(4, 6), plain(4, 6, bias=False), nn.ConvTranspose2d(4, 6, 3, groups=2)], ids=str
)
@pytest.mark.parametrize("affine", [False, True])
def test_batch_norm_is_folded(conv, affine):
    norm = nn.BatchNorm2d(6, eps=0.1, affine=affine).eval()
    for tensor in (norm.running_mean, norm.running_var, *norm.parameters()):
        tensor.data.uniform_(0.5, 2)
    x = torch.randn(2, 4, 5, 5)
    assert_near(FusedConv2d(conv, norm, dtype=torch.float32)(x), norm(conv(x)))


@pytest.mark.kernels
@every_dtype
@pytest.mark.parametrize(
    ("channels", "multiple"),
    [([8, 16], 16), ([3], 1), ([3], 4), ([81, 32, 2, 2], 16), ([1] * 66, 1), ([8] * 9, 1)],
    ids=str,
)
def test_joining(device, dtype, channels, multiple):
    maps = [reals(2, count, 3, 37) for count in channels]
    mixed = [strided(x.to(device, DTYPES[i % 4])) for i, x in enumerate(maps)]
    for given in ([packed(x, device, dtype) for x in maps], mixed):
        assert_exact(join_channels(given, dtype, multiple), joined(maps, multiple))
        bias = reals(channels[0])
        first = F.leaky_relu(maps[0] + bias[:, None, None], 0.5)
        result = join_channels(given, dtype, multiple, bias.to(device, dtype), 0.5)
        assert_exact(result, joined([first, *maps[1:]], multiple))


@every_dtype
def test_layers_share_one_pass(layer_device, dtype):
    convs = [exact(nn.ConvTranspose2d(8, 8, size, size)) for size in (1, 2, 4)]
    maps = [reals(2, 8, 8 // size, 12 // size) for size in (1, 2, 4)]
    layers = [FusedConv2d(conv, dtype=dtype).to(layer_device) for conv in convs]
    products = [layer.product(x.to(layer_device)) for layer, x in zip(layers, maps, strict=True)]
    bias = torch.cat([layer.bias for layer in layers])
    result = join_channels(products, dtype, 1, bias, 0.0, [layer.upscale for layer in layers])
    assert_near(result, joined([conv(x).relu() for conv, x in zip(convs, maps, strict=True)]))


@pytest.mark.cuda
@pytest.mark.kernels
@pytest.mark.usefixtures("no_cudnn")
@every_dtype
@pytest.mark.parametrize("has_residual", [False, True])
def test_a_map_with_several_vectors_for_each_thread(dtype, has_residual):
    conv, x = exact(plain(8, 24, 1)), reals(2, 8, 201, 203)
    residual = reals(2, 24, 201, 203) if has_residual else None
    layer = FusedConv2d(conv, dtype=dtype, **LEAKY).cuda()
    result = layer(x.cuda(), packed(residual, "cuda", dtype) if has_residual else None)
    assert_near(result, oracle(conv, x, residual, **LEAKY))


@pytest.mark.kernels
@pytest.mark.parametrize("shape", [(70_000, 1, 1, 1), (1, 1, 70_000, 1)])
def test_more_images_or_rows_than_a_grid_has(device, shape):
    x = reals(*shape)
    assert_exact(join_channels([x.to(device)], torch.float32, 4), joined([x], 4))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=dtype_name)
@pytest.mark.parametrize("options", [RELU, LEAKY, RELU | {"max_pool": (3, 2, 1)}], ids=str)
def test_nan_stays(layer_device, dtype, options):
    conv, x = exact(plain(size=1)), reals(1, 16, 9, 11)
    x[0, 0, 3, 4] = math.nan
    result = FusedConv2d(conv, dtype=dtype, **options).to(layer_device)(x.to(layer_device))
    assert_near(result, oracle(conv, x, **options))


def test_every_way_to_save_keeps_sizes_live(device):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            options = {"dtype": torch.float16}
            self.stem = FusedConv2d(plain(3, 8, stride=2), max_pool=(3, 2, 1), **options)
            self.coarse = FusedConv2d(plain(8, 8, stride=2, bias=False), **options)
            self.fine = FusedConv2d(plain(8, 8), resize_residual=True, **options)
            self.last = FusedConv2d(plain(8, 8), negative_slope=0, **options)

        def forward(self, x):
            x = self.stem(x)
            y = self.last(self.fine(x, self.coarse(x)), x, [x])
            return join_channels([y, x], torch.float32, 16)

    block = Block().to(device)
    seen = torch.randn(2, 3, 32, 40, device=device)
    sizes = {"x": dict.fromkeys((0, 2, 3), Dim.DYNAMIC)}
    program = torch.export.export(block, (seen,), dynamic_shapes=sizes)
    unseen = torch.randn(3, 3, 21, 57, device=device)
    for saved in (jit.script(block), jit.trace(block, seen), program.module()):
        assert_exact(saved(unseen), block(unseen))


def test_a_loaded_layer_converts_whole():
    content = io.BytesIO()
    jit.save(jit.script(FusedConv2d(plain(), dtype=torch.float16)), content)
    layer = jit.load(io.BytesIO(content.getvalue())).double()
    assert layer.weight.dtype == layer.bias.dtype == torch.float64


def test_one_image_without_a_batch(device):
    layer = FusedConv2d(plain(), dtype=torch.float32).to(device)
    x = torch.randn(1, 16, 5, 5, device=device)
    assert_exact(layer(x[0], x[0]), layer(x, x)[0])


def test_autocast_changes_nothing(device):
    layer = FusedConv2d(plain(), dtype=torch.float32).to(device)
    x = torch.randn(1, 16, 5, 5, device=device)
    with torch.autocast(device):
        result = layer(x)
    assert result.dtype == torch.float32
    assert_exact(result, layer(x))


def test_refusals(device):
    layer = FusedConv2d(plain(3, 8, padding=0), dtype=torch.float32).to(device)
    x = torch.zeros(1, 3, 5, 5, device=device)
    for arguments, message in [
        ((x[:, :2],), "input must have 3 channels"),
        ((x.new_zeros(1, 4, 5, 5),), "input must have 3 channels"),
        ((x[:, :, :2],), "input must be large enough"),
        ((x, x), "residual must fit the product's shape"),
        ((x, None, [x]), "appended must agree in N, H and W"),
    ]:
        with pytest.raises(ValueError, match=f"sceneops::_fused_conv2d: {message}"):
            layer(*arguments)
    with pytest.raises(TypeError, match="input must have dtype float16"):
        layer(x.byte())
    with pytest.raises(NotImplementedError, match="derivative is not implemented"):
        layer(x.clone().requires_grad_()).sum().backward()
    with pytest.raises(ValueError, match="maps must agree in N, H and W"):
        join_channels([x, x[:, :, :2]], torch.float32)
    with pytest.raises(ValueError, match="bias must be a vector of at most 3"):
        join_channels([x], torch.float32, 8, x.new_zeros(4))
    with pytest.raises(ValueError, match="padding must be even and of zeros"):
        FusedConv2d(plain(padding_mode="reflect"), dtype=torch.float32)
    with pytest.raises(ValueError, match="not finite in"):
        FusedConv2d(plain(), (torch.full((16,), 1e9), torch.zeros(16)), dtype=torch.float16)
