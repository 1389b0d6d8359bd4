"""KITTI's flow format: a 16-bit RGB PNG of 64u + 32768, 64v + 32768, and whether they are known."""

import os

import numpy as np

from sceneops._files import write_whole

from .field import UNKNOWN, Flow, FlowLike, as_flow, is_known

_STEPS_A_PIXEL = 64
_ZERO = 32768


def decode_kitti(content: bytes) -> Flow:
    """Returns the flow in the bytes of a KITTI PNG, or raises `ValueError`."""
    from sceneops.media.images import decode  # Late, because it needs the `media` extra.

    try:
        samples, _ = decode(content)
    except Exception as error:  # The decoders raise many types for a damaged file.
        raise ValueError(f"cannot decode the PNG: {error}") from error
    if samples.dtype != np.uint16 or samples.shape[2] != 3:
        raise ValueError("a picture, not KITTI's flow, which has three 16-bit channels")
    flags = samples[..., 2]
    known = flags != 0
    if (flags[known] != flags.max()).any():
        raise ValueError("a picture, not KITTI's flow, whose blue says only which pixels are known")
    flow = (samples[..., :2].astype(np.float32) - _ZERO) / np.float32(_STEPS_A_PIXEL)
    flow[~known] = UNKNOWN
    return flow


def write_kitti(path: str | os.PathLike[str], flow: FlowLike) -> None:
    """Writes a flow as KITTI's 16-bit PNG, rounded to 1/64 pixel. It needs the `media` extra.

    A failure leaves any earlier file at `path` as it was.

    Raises:
        ValueError: A known component is outside -512..511.98, which is all that the format holds.
    """
    import cv2  # Late, because it is optional. Pillow cannot write 16-bit colour.

    values = as_flow(flow, "flow")
    known = is_known(values)
    u, v = (np.rint(np.where(known, values[..., axis], 0) * _STEPS_A_PIXEL) for axis in range(2))
    low, high = min(u.min(), v.min()), max(u.max(), v.max())
    if low < -_ZERO or high >= _ZERO:
        raise ValueError(
            f"{path}: KITTI's PNG holds flow from -512 to 511.98 px, but this spans "
            f"{low / _STEPS_A_PIXEL:.2f} to {high / _STEPS_A_PIXEL:.2f}; write a .flo file"
        )
    bgr = np.stack([x.astype(np.uint16) for x in (known, v + _ZERO, u + _ZERO)], axis=2)
    write_whole(path, cv2.imencode(".png", bgr)[1].tobytes())
