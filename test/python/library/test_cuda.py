"""Every registered operator and its backward pass: on streams, in graphs and on a second GPU."""

import pytest
import torch

from library.table import OWNED, TABLE, Call, OneCall, ops
from library.training_step import USING_ATOMICS, TrainingStep
from library.variants import LABELS, make_call, operator_name
from support.compare import assert_agree, assert_all
from support.cuda import assert_capture_raises, capture, needs_two_gpus, on_a_side_stream
from support.running import deterministic_algorithms

pytestmark = pytest.mark.cuda
every_call = pytest.mark.parametrize("label", LABELS)


def has_tag(label, tag):
    return tag in getattr(ops, operator_name(label)).default.tags


def takes_a_map(label):
    arguments = getattr(ops, operator_name(label)).default._schema.arguments
    return any(argument.name in OWNED for argument in arguments)


WITH_A_MAP = list(filter(takes_a_map, LABELS))
CAPTURABLE = [label for label in LABELS if not has_tag(label, torch.Tag.cudagraph_unsafe)]
# grid_blocks waits inside torch's `nonzero`, so the error is torch's.
SIZED_BY_DATA = [
    label
    for label in LABELS
    if has_tag(label, torch.Tag.dynamic_output_shape) and label != "grid_blocks"
]


@pytest.mark.parametrize("name", TABLE)
def test_a_wrong_device_is_refused(name):
    call = Call(name, device="cuda")
    names = call.tensor_names(with_owned=True)
    may_be_on_the_cpu = {"intrinsics", "world_to_camera", "x_lengths", "shapes"}
    for argument in set(names) - may_be_on_the_cpu if len(names) > 1 else ():
        with pytest.raises((ValueError, TypeError, RuntimeError), match=r"sceneops::.*device"):
            call.outcome(call.changed(torch.Tensor.cpu, [argument]))


@every_call
def test_results_and_gradients_agree_with_the_cpu(label):
    call = make_call(label)
    expected = TrainingStep(call).run()
    call.move("cuda")
    assert_all(assert_agree, TrainingStep(call).run(), expected)


@every_call
def test_side_stream(label):
    step = TrainingStep(make_call(label, "cuda"))
    step.assert_repeats(on_a_side_stream(step, step.inputs()), step.run())


@pytest.mark.parametrize("label", WITH_A_MAP)
def test_side_stream_that_also_fills_the_map(label):
    call = make_call(label)
    expected = call.outcome()
    call.move("cuda")
    module = OneCall(call)
    assert_all(assert_agree, on_a_side_stream(module, module.inputs()), expected)


@needs_two_gpus
@every_call
def test_gpu_that_is_not_the_current_one(label):
    call = make_call(label, "cuda:0")
    with torch.cuda.device(0):
        TrainingStep(call).run()  # Whatever a first call caches must not serve the other GPU.
        call.move("cuda:1")
        step = TrainingStep(call)
        actual = step.run()
        assert torch.cuda.current_device() == 0
    with torch.cuda.device(1):
        expected = step.run()
    assert [x.device for x in actual] == [x.device for x in expected]
    step.assert_repeats(actual, expected)


def check_replays(label):
    step = TrainingStep(make_call(label, "cuda"))
    tensors = step.inputs()
    graph, results = capture(step, *tensors)
    # The large factor leaves almost no point in range and no score above a threshold, which shows
    # anything that is left over from the replay before.
    for factor in (1, -1024, 1):
        fresh = TrainingStep(make_call(label, "cuda")).inputs()
        for target, source in zip(tensors, fresh, strict=True):
            target.copy_(factor * source if source.is_floating_point() else source)
        graph.replay()
        step.assert_repeats(results, step(*tensors))


@pytest.mark.parametrize("label", CAPTURABLE)
def test_a_graph_replays_on_new_data(label):
    check_replays(label)


@pytest.mark.parametrize("label", [x for x in CAPTURABLE if operator_name(x) in USING_ATOMICS])
def test_a_graph_replays_the_deterministic_kernels(label):
    with deterministic_algorithms():
        check_replays(label)


@pytest.mark.parametrize("label", SIZED_BY_DATA)
def test_a_graph_refuses_what_waits_for_the_size_of_its_result(label):
    step = TrainingStep(make_call(label, "cuda"))
    expected = step.run()
    assert_capture_raises(step, step.inputs(), rf"sceneops.*cannot capture.* {step.call.name}\b")
    step.assert_repeats(step.run(), expected)
