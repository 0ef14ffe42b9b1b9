terraform {
  required_providers {
    helm = {
      source = "hashicorp/helm"
    }
  }
}

variable "kubeconfig" {
  type    = string
  default = "~/.kube/config"
}

variable "repository" {
  description = "Where you pushed the image."
  type        = string
}

provider "helm" {
  kubernetes = {
    config_path = var.kubeconfig
  }
}

module "diskwarden" {
  source = "../.."

  image = { repository = var.repository }
  storage_classes = {
    local-disk = {
      hostDir       = "/mnt/disks"
      reclaimPolicy = "Delete"
      config        = yamlencode({ volumeMode = "Block" })
    }
  }
  config = {
    nodeLabelsForPV = ["topology.kubernetes.io/zone"]
  }
}
