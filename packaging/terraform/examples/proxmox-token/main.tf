# A Proxmox VE role, user and API token that may make, attach, grow and delete VM disks, and no more.
#
# Give the output to the module as csi_secrets = { proxmox = { config = ... } }. OpenTofu has checked this file's
# syntax, but it has never been planned or applied: it follows the documentation of the bpg/proxmox provider.

terraform {
  required_providers {
    proxmox = {
      source = "bpg/proxmox"
    }
  }
}

variable "endpoint" {
  description = "Such as https://pve.example:8006"
  type        = string
}

variable "region" {
  description = "The nodes' label topology.kubernetes.io/region."
  type        = string
}

# Give the provider an administrator's credentials in its environment variables.
provider "proxmox" {
  endpoint = var.endpoint
}

resource "proxmox_virtual_environment_role" "disks" {
  role_id = "Diskwarden"
  privileges = [
    "Datastore.Allocate",
    "Datastore.AllocateSpace",
    "Datastore.Audit",
    "VM.Audit",
    "VM.Config.Disk",
  ]
}

resource "proxmox_virtual_environment_user" "disks" {
  user_id = "diskwarden@pve"

  acl {
    path      = "/"
    propagate = true
    role_id   = proxmox_virtual_environment_role.disks.role_id
  }
}

resource "proxmox_virtual_environment_user_token" "disks" {
  user_id               = proxmox_virtual_environment_user.disks.user_id
  token_name            = "csi"
  privileges_separation = false
}

output "config" {
  description = "The token, as the config of the Proxmox back end."
  sensitive   = true
  value = yamlencode({
    clusters = [{
      url      = "${trimsuffix(var.endpoint, "/")}/api2/json"
      region   = var.region
      token_id = proxmox_virtual_environment_user_token.disks.id
      # The provider gives USER@REALM!NAME=SECRET.
      token_secret = regex("[^=]*$", proxmox_virtual_environment_user_token.disks.value)
    }]
  })
}
