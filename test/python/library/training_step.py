"""A call of the table with its backward pass, and the comparison of two runs of it."""

import torch
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from library.table import OWNED
from support.compare import assert_agree, assert_all, assert_identical

# Their derivative raises.
LAST_DERIVATIVES = {"_warp_backward", "_grid_blend"}
LAST_DERIVATIVES |= {"_sum_slices", "_sum_pixels", "_unit_features", "_neighbour_gains"}
LAST_DERIVATIVES |= {
    "_high_pass",
    "_resize_flow",
    "_upsample_flow",
    "_upsample_convex",
    "_propagate_flow",
}
LAST_DERIVATIVES |= {"_log_thumbnails", "_best_matches", "_motion_cues", "_update_flow"}
LAST_DERIVATIVES |= {"_encode_pillars", "_decode_boxes_3d", "_list_by_class"}
LAST_DERIVATIVES |= {"_center_branches", "_detect_centers"}
LAST_DERIVATIVES |= {"_deformable_attention_backward"}
LAST_DERIVATIVES |= {"_lookup_backward", "_instance_norm", "_scores_if_small", "_lookup_flow"}
LAST_DERIVATIVES |= {"_gru_gate", "_upsample_eightfold"}
LAST_DERIVATIVES |= {"_fused_conv2d", "_join_channels"}
LAST_DERIVATIVES |= {"_pack_maps", "_group_norm_regions"}
LAST_DERIVATIVES |= {"_sparse_max_pool_backward", "_sparse_backbone"}
LAST_DERIVATIVES |= {"_deform_conv2d_backward", "_box_intersection_backward"}
# On CUDA these or their derivatives add inexact terms with atomics, in an order that varies. Under
# `torch.use_deterministic_algorithms` they take other kernels.
USING_ATOMICS = {"warp", "_warp_backward", "grid_interpolate", "_grid_interpolate", "_grid_blend"}
USING_ATOMICS |= {"deform_conv2d", "_deform_conv2d_backward"}


class TrainingStep:
    """A function from the caller's tensors to the call's outcome and their gradients.

    A map's own tensors are bound, unless there are no others: reading a map that has changed waits
    for the GPU, which would hide a launch on the wrong stream. What the call writes is copied.
    """

    def __init__(self, call):
        self.call, schema = call, call.operator._schema
        names = call.tensor_names() or call.tensor_names(with_owned=True)
        self.leaves, self.structure = tree_flatten({name: call.arguments[name] for name in names})
        written = {argument.name for argument in schema.arguments if argument.is_write}
        self.copied = (written | OWNED if written & OWNED else written) & call.arguments.keys()
        self.differentiates = not written and call.name not in LAST_DERIVATIVES

    def inputs(self):
        return list(self.leaves)

    def __call__(self, *tensors):
        leaves = [
            x.detach().requires_grad_(self.differentiates and x.is_floating_point())
            for x in tensors
        ]
        arguments = self.call.arguments | tree_unflatten(leaves, self.structure)
        for name in self.copied:
            arguments[name] = tree_map_only(torch.Tensor, torch.clone, arguments[name])
        outcome = self.call.outcome(arguments)
        return [x.detach() for x in outcome] + _gradients(outcome, leaves)

    def run(self):
        return self(*self.leaves)

    def assert_repeats(self, actual, expected):
        """Two runs on one device give the same bits, but for the order of atomic additions."""
        if self.call.name in USING_ATOMICS and expected[0].is_cuda:
            assert_all(assert_agree, actual, expected)
        else:
            assert_identical(actual, expected)


def _gradients(outcome, leaves):
    """For small whole weights, which depend on the results' shapes alone."""
    outputs = [x for x in outcome if x.requires_grad]
    if not outputs:
        return []
    weights = [
        (torch.arange(x.numel(), device=x.device) % 7).to(x.dtype).view_as(x) for x in outputs
    ]
    inputs = [x for x in leaves if x.requires_grad]
    gradients = torch.autograd.grad(outputs, inputs, weights, allow_unused=True)
    return [x for x in gradients if x is not None]
