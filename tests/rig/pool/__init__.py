"""Pools in the guest: LVM as seen from outside, agents with pools, and those under the drivers' suites."""
DRIVER = "pool.diskwarden.io"
NODE_LABEL = f"{DRIVER}/node"
