"""The torchvision operators that a conversion replaces, and their sceneops equivalents."""

REPLACEMENTS = {
    # Newer torchvision's box_iou names it, so most detectors do, though they never reach the call.
    "torchvision::box_iou_rotated": "sceneops::_box_iou_degrees",
    "torchvision::deform_conv2d": "sceneops::deform_conv2d",
    "torchvision::nms": "sceneops::nms",
    "torchvision::roi_align": "sceneops::roi_align",
}
RENAMED_ARGUMENTS = {"torchvision::nms": {"dets": "boxes"}}


def is_torchvisions(operator: str) -> bool:
    """Returns whether an operator, named as "namespace::name", belongs to torchvision."""
    # torchvision.io registers its codecs under names of their own.
    return operator.startswith(("torchvision::", "image::", "video_reader::"))
