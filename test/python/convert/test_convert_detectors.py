"""torchvision's scripted detectors, once converted, run in sceneops-run."""

import pytest
import torch

from support import detectors

NMS = "replaced 1 call to torchvision::nms\n"
ROI_ALIGN = "replaced 1 call to torchvision::roi_align\n"
ROTATED_IOU = "replaced 1 call to torchvision::box_iou_rotated\n"
WARNING = "always returns a (Losses, Detections) tuple"
DENSE = ("boxes", "scores", "labels")
TWO_STAGE = ("boxes", "labels", "scores")


@pytest.mark.usefixtures("no_tf32")
@pytest.mark.parametrize(
    ("build", "report", "fields"),
    [
        pytest.param(detectors.retinanet, NMS, DENSE, id="retinanet"),
        pytest.param(detectors.fcos, NMS, DENSE, id="fcos"),
        pytest.param(detectors.ssdlite, NMS, DENSE, id="ssdlite"),
        pytest.param(detectors.faster_rcnn, NMS + ROI_ALIGN, TWO_STAGE, id="faster_rcnn"),
        pytest.param(detectors.mask_rcnn, NMS + ROI_ALIGN, (*TWO_STAGE, "masks"), id="mask_rcnn"),
    ],
)
def test_a_converted_detector_gives_torchvisions_detections(
    convert, runner, device, build, report, fields
):
    model, image = build(), detectors.photo(128, 192)
    torch.jit.script(model).save("in.pt")
    if build is not detectors.fcos and hasattr(torch.ops.torchvision, "box_iou_rotated"):
        report = ROTATED_IOU + report
    assert convert() == (0, report, "")

    results = runner("out.pt", "--device", device, "--list", image, warning=WARNING)

    with torch.no_grad():
        (expected,) = model.to(device)([image.to(device)])
    detectors.assert_same_detections(dict(zip(fields, results, strict=True)), expected)
