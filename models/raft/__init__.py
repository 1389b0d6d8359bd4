"""RAFT, with torchvision's layers and weights."""

from .network import RAFT

__all__ = ["RAFT"]
