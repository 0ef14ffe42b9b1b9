"""A double of a Proxmox VE cluster, written from the sources of its API.

Like Proxmox, it lets a client do harm. It records that in `Cluster.harm`, and a Site fails on any at its end.
"""
