output "name" {
  description = "The name of the Helm release."
  value       = helm_release.this.name
}

output "namespace" {
  description = "The namespace of the agent's pods."
  value       = helm_release.this.namespace
}

output "storage_classes" {
  description = "The names of the storage classes, known once the release is installed."
  value       = concat(keys(var.storage_classes), flatten([for driver in var.csi_drivers : keys(driver.storageClasses)]))
  depends_on  = [helm_release.this]
}
