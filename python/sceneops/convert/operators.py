"""Which operators are torchvision's, and which of ours stand in for them."""

REPLACEMENTS = {
    "torchvision::nms": "sceneops::nms",
    "torchvision::roi_align": "sceneops::roi_align",
}


def is_torchvisions(operator: str) -> bool:
    # torchvision.io registers its codecs under names of their own.
    return operator.startswith(("torchvision::", "image::", "video_reader::"))
