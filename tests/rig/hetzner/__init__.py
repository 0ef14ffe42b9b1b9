"""A double of the Hetzner Cloud API, as far as volumes go. docs/csi-hetzner.md says what it rests on."""
from .cloud import GB, Cloud, Refusal
from .site import Site

__all__ = ["GB", "Cloud", "Refusal", "Site"]
