apiVersion: v2
name: diskwarden
description: Turns the disks of each node into local PersistentVolumes, and makes volumes on TrueNAS, Proxmox and Hetzner.
type: application
version: 0.1.0
appVersion: "0.1.0"
