"""NMS as it is defined, one box at a time in NumPy. It shares nothing with the operators."""

import numpy as np
import torch


def _widened(tensor):
    return tensor.detach().cpu().to(torch.promote_types(tensor.dtype, torch.float32)).numpy()


def visiting_order(scores):
    scores = _widened(scores)
    is_number = ~np.isnan(scores)
    return np.lexsort((np.where(is_number, -scores, 0), is_number))


def _iou(boxes, box):
    """Every step rounds to the boxes' dtype."""
    sides, own_sides = boxes[:, 2:] - boxes[:, :2], box[2:] - box[:2]
    overlap = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])
    overlap = np.maximum(overlap, 0)
    shared = overlap[:, 0] * overlap[:, 1]
    return shared / ((sides[:, 0] * sides[:, 1] + own_sides[0] * own_sides[1]) - shared)


def _greedy(overlaps, scores, threshold, idxs, limit=None):
    labels = None if idxs is None else np.array(idxs.tolist())
    kept, count = np.empty(len(scores), np.int64), 0
    for index in visiting_order(scores):
        if count == limit:
            break
        higher = kept[:count]
        if labels is not None:
            higher = higher[labels[higher] == labels[index]]
        if not (overlaps(higher, index).astype(np.float64) > threshold).any():
            kept[count] = index
            count += 1
    return torch.from_numpy(kept[:count])


def nms(boxes, scores, threshold, idxs=None, limit=None):
    boxes = _widened(boxes)
    with np.errstate(all="ignore"):
        return _greedy(
            lambda higher, index: _iou(boxes[higher], boxes[index]), scores, threshold, idxs, limit
        )


def nms_of_matrix(iou, scores, threshold, idxs=None):
    """`iou[better, worse]` is the overlap of two boxes."""
    iou = _widened(iou)
    return _greedy(lambda higher, index: iou[higher, index], scores, threshold, idxs)


def nms_padded(boxes, scores, threshold, max_output, score_threshold=None, class_agnostic=False):
    """Differentiable, like the operator."""
    boxes, scores = boxes.cpu(), scores.cpu()
    batch, _, classes = scores.shape
    if boxes.dim() == 3:
        boxes = boxes[:, :, None].expand(-1, -1, classes, -1)
    shape = batch, max_output
    outputs = boxes.new_zeros(*shape, 4), scores.new_zeros(shape), *torch.full((2, *shape), -1)
    for image in range(batch):
        wide = _widened(scores[image])
        is_candidate = np.ones(wide.shape, bool)
        if score_threshold is not None:
            with np.errstate(over="ignore"):
                is_candidate = wide > wide.dtype.type(score_threshold)
        rows, labels = torch.from_numpy(is_candidate).nonzero(as_tuple=True)
        candidates = boxes[image, rows, labels], scores[image, rows, labels], labels, rows
        kept = nms(*candidates[:2], threshold, None if class_agnostic else labels, max_output)
        for output, source in zip(outputs, candidates, strict=True):
            output[image, : len(kept)] = source[kept]
    return *outputs, (outputs[3] >= 0).sum(1)
