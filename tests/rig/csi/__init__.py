"""CSI from the caller's side: a stock gRPC client that speaks from the kubelet's own definitions."""
from .client import Client, CsiError, capability
from .controller import Controller
from .descriptors import kubelet_descriptors

__all__ = ["Client", "Controller", "CsiError", "capability", "kubelet_descriptors"]
