"""The first stage: a region proposal network that gives a fixed number of rows."""

from typing import Any

import torch
from torch import Tensor, nn

from sceneops import nms_padded

from ..retinanet.fused_head import head_regions
from ..retinanet.wrapper import cell_anchors_of, positive


class ProposalNetwork(nn.Module):
    """Gives the proposals of torchvision's `RegionProposalNetwork`, and shares its head.

    Args:
        rpn: That module.
        settings: The values of the `rpn_` options.

    Attributes:
        logit_bias: What a fused head has yet to add to its logits, or None.
        delta_bias: The same for its deltas.
    """

    cell_anchors: Tensor

    def __init__(self, rpn: Any, settings: dict[str, Any]) -> None:
        super().__init__()
        self.head = rpn.head
        self.pre_nms_top_n = positive("FasterRCNN", settings, "rpn_pre_nms_top_n_test")
        self.post_nms_top_n = positive("FasterRCNN", settings, "rpn_post_nms_top_n_test")
        self.nms_thresh = float(settings["rpn_nms_thresh"])
        self.score_thresh = float(settings["rpn_score_thresh"])
        self.min_size = float(rpn.min_size)
        self.max_log_growth = float(rpn.box_coder.bbox_xform_clip)
        cells = cell_anchors_of(rpn.anchor_generator, next(rpn.parameters()).device)
        self.register_buffer("cell_anchors", cells, persistent=False)
        self.register_buffer("logit_bias", None)
        self.register_buffer("delta_bias", None)

    def forward(
        self, features: list[Tensor], padded: Tensor, resized: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns (B, R, 4) proposals by descending score, and (B, R) bools for the real ones.

        The anchors cover the images `padded`, and the boxes are clipped to the images `resized`.
        """
        class_maps, box_maps = self.head(features)
        boxes, logits = _best_anchors(
            class_maps,
            box_maps,
            features,
            self.logit_bias,
            self.delta_bias,
            self.cell_anchors,
            padded,
            resized,
            self.pre_nms_top_n,
            self.score_thresh,
            self.min_size,
            self.max_log_growth,
        )
        # Levels do not suppress each other, so as images of their own they run side by side.
        # The threshold only drops the rows whose logit is -inf.
        most = min(self.pre_nms_top_n, self.post_nms_top_n)
        boxes, logits, labels, _, _ = nms_padded(
            boxes.flatten(0, 1), logits.flatten(0, 1).unsqueeze(2), self.nms_thresh, most, -3e38
        )
        # Scores near 1 tie, and torchvision then prefers the finer level, whatever the logits.
        scores = torch.where(labels >= 0, logits.sigmoid(), -1.0)
        rows = len(features) * most
        # No IoU is above 2, so this only merges the levels.
        boxes, _, labels, _, _ = nms_padded(
            boxes.view(-1, rows, 4),
            scores.view(-1, rows, 1),
            2.0,
            min(rows, self.post_nms_top_n),
            -1.0,
        )
        return boxes, labels >= 0


@torch.jit.script_if_tracing
def _best_anchors(
    logits: list[Tensor],
    deltas: list[Tensor],
    features: list[Tensor],
    logit_bias: Tensor | None,
    delta_bias: Tensor | None,
    cells: Tensor,
    padded: Tensor,
    resized: Tensor,
    limit: int,
    score_thresh: float,
    min_size: float,
    max_log_growth: float,
) -> tuple[Tensor, Tensor]:
    """A head that leaves its biases to this step is a fused one, whose levels are packed."""
    regions: list[int] = [] if logit_bias is None else head_regions(features)
    head = logits, deltas, regions, logit_bias, delta_bias, cells
    return torch.ops.sceneops._anchor_proposals(
        *head, padded.shape[2:], resized.shape[2:], limit, score_thresh, min_size, max_log_growth
    )
