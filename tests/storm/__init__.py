"""Seeded faults against a real control plane and loop disks, under an oracle. docs/storm.md has the rules."""
from .oracle import Violation
from .run import Storm

__all__ = ["Storm", "Violation"]
