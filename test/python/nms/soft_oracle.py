"""Soft-NMS as it is defined: one pick at a time, against all boxes."""

import numpy as np
import torch


@np.errstate(all="ignore")
def soft_nms(
    boxes,
    scores,
    iou_threshold=0.3,
    sigma=0.5,
    min_score=1e-3,
    method="linear",
    offset=0,
    idxs=None,
):
    dtype = torch.float64 if torch.float64 in (boxes.dtype, scores.dtype) else torch.float32
    boxes, current = boxes.to(dtype).numpy(), scores.to(dtype).numpy().copy()
    iou_threshold, sigma, min_score, offset = np.array(
        [iou_threshold, sigma, min_score, offset], current.dtype
    )
    labels = np.zeros(len(boxes)) if idxs is None else idxs.numpy()
    areas = (boxes[:, 2:] - boxes[:, :2] + offset).prod(1)
    live, picks = np.arange(len(boxes)), []
    while len(live):
        picks.append(pick := live[current[live].argmax()])  # The first NaN, or the first maximum.
        live = live[live != pick]
        others = boxes[live]
        sides = np.minimum(others[:, 2:], boxes[pick, 2:]) - np.maximum(
            others[:, :2], boxes[pick, :2]
        )
        shared = np.maximum(sides + offset, 0).prod(1)
        iou = shared / (areas[pick] + areas[live] - shared)
        if method == "gaussian":
            weights = np.exp((-(iou * iou) / sigma).astype(np.float64)).astype(iou.dtype)
        else:
            weights = np.where(iou >= iou_threshold, (1 - iou) * (method == "linear"), 1)
        weights[np.isnan(iou) | (labels[live] != labels[pick])] = 1
        was_live = ~(current[live] < min_score)
        current[live] = np.where(weights == 0, 0, current[live] * weights)
        live = live[was_live & ~(current[live] < min_score)]
    return torch.from_numpy(current[picks]).to(scores.dtype), torch.tensor(picks, dtype=torch.int64)
