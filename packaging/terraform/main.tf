terraform {
  required_version = ">= 1.3"
  required_providers {
    helm = {
      source  = "hashicorp/helm"
      version = "~> 3.0"
    }
  }
}

locals {
  # Helm reads a null as "remove the default", so whatever is not set is left out, level by level.
  plain = {
    affinity                      = var.affinity
    config                        = var.config
    env                           = var.env
    envFrom                       = var.env_from
    existingSecrets               = var.existing_secrets
    extraArgs                     = var.extra_args
    extraVolumeMounts             = var.extra_volume_mounts
    extraVolumes                  = var.extra_volumes
    fullnameOverride              = var.fullname_override
    imagePullSecrets              = var.image_pull_secrets
    nodeSelector                  = var.node_selector
    pools                         = var.pools
    podAnnotations                = var.pod_annotations
    podLabels                     = var.pod_labels
    priorityClassName             = var.priority_class_name
    terminationGracePeriodSeconds = var.termination_grace_period_seconds
    tolerations                   = var.tolerations
    topologySpreadConstraints     = var.topology_spread_constraints
    updateStrategy                = var.update_strategy
  }
  objects = {
    grafanaDashboard = var.grafana_dashboard
    image            = var.image
    iscsi            = var.iscsi
    livenessProbe    = var.liveness_probe
    log              = var.log
    nodeCleanup      = var.node_cleanup
    prometheusRule   = var.prometheus_rule
    rbac             = var.rbac
    readinessProbe   = var.readiness_probe
    resources        = var.resources
    service          = var.service
    serviceAccount   = var.service_account
    serviceMonitor   = var.service_monitor
  }
  storage_classes = {
    for name, class in var.storage_classes : name => merge(
      { for key, value in class : key => value if value != null },
      { config = yamldecode(class.config) },
    )
  }
  csi_drivers = {
    for name, driver in var.csi_drivers : name => {
      for key, value in merge(
        driver,
        { extraVolumes = yamldecode(driver.extraVolumes) },
        { csiDriver = { for key, value in driver.csiDriver : key => value if value != null } },
        {
          for kind in ["storageClasses", "snapshotClasses"] : kind => {
            for class, keys in driver[kind] : class => { for key, value in keys : key => value if value != null }
          }
        },
      ) : key => value if value != null && value != {}
    }
  }
  csi = merge(
    { for key, value in var.csi : key => value if value != null },
    { controller = { for key, value in var.csi_controller : key => value if value != null } },
    { drivers = local.csi_drivers },
  )
  values = merge(
    { for key, value in local.plain : key => value if value != null },
    { for name, object in local.objects : name => { for key, value in object : key => value if value != null } },
    { storageClasses = local.storage_classes, csi = local.csi },
  )

  # The provider shows `values` in every plan, and masks only `set_sensitive`, which it reads as Helm reads --set.
  secret_values = merge(
    { for name, files in var.secrets : "secrets.${name}" => files },
    { for name, secret in var.csi_secrets : "csi.drivers.${name}" => secret },
  )
  secrets = flatten([
    for path, texts in local.secret_values : [
      for key, text in texts : {
        name  = "${path}.${key}"
        value = replace(text, "/[\\\\,{]/", "\\$0")
        type  = "string"
      }
    ]
  ])
}

resource "helm_release" "this" {
  name             = var.name
  namespace        = var.namespace
  create_namespace = var.create_namespace
  chart            = coalesce(var.chart, "${path.module}/../helm/diskwarden")
  wait             = var.wait
  timeout          = var.timeout
  values           = concat([yamlencode(local.values)], var.extra_values)
  set_sensitive    = length(local.secrets) > 0 ? local.secrets : null
}
