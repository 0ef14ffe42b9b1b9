# Each variable is the chart's value of that name, and its attributes are spelt as in the chart.
# What is not set takes the chart's default. docs/terraform.md describes them.

variable "image" {
  description = "Where you pushed the image."
  type = object({
    repository = string
    tag        = optional(string)
    pullPolicy = optional(string)
  })
}

variable "image_pull_secrets" {
  description = "Secrets with which to pull it."
  type        = list(object({ name = string }))
  default     = null
}

variable "storage_classes" {
  description = "The classes by name. config is the agent's other class keys as YAML, such as yamlencode() gives."
  type = map(object({
    hostDir       = string
    config        = optional(string, "{}")
    create        = optional(bool)
    reclaimPolicy = optional(string)
    default       = optional(bool)
    mountOptions  = optional(list(string))
    annotations   = optional(map(string))
  }))
  default  = {}
  nullable = false

  # Terraform drops a misspelt attribute in silence, and the chart's default would wipe what was to be retained.
  validation {
    condition     = alltrue([for class in var.storage_classes : class.create == false || class.reclaimPolicy != null])
    error_message = "Each class needs a reclaimPolicy, Delete or Retain, unless it has create = false."
  }
}

variable "pools" {
  description = "The chart's pools, as an object: for each, the agent's keys, and any storageClasses and snapshotClasses."
  type        = any
  default     = null
}

variable "config" {
  description = "The agent's top-level keys, as an object."
  type        = any
  default     = null
}

variable "iscsi" {
  description = "Whether the agent may use the host's open-iscsi."
  type = object({
    enabled = bool
  })
  default  = { enabled = false }
  nullable = false
}

variable "csi_drivers" {
  description = "The chart's csi.drivers. Each needs an existingSecret, or an entry in csi_secrets."
  type = map(object({
    backend        = optional(string)
    driverName     = optional(string)
    namespace      = optional(string)
    checkOnly      = optional(bool)
    existingSecret = optional(string)
    secretKey      = optional(string)
    csiDriver = optional(object({
      create         = optional(bool)
      attachRequired = optional(bool)
      podInfoOnMount = optional(bool)
      seLinuxMount   = optional(bool)
      fsGroupPolicy  = optional(string)
    }), {})
    storageClasses = optional(map(object({
      reclaimPolicy        = string
      volumeBindingMode    = optional(string)
      allowVolumeExpansion = optional(bool)
      parameters           = optional(map(string))
      mountOptions         = optional(list(string))
      allowedTopologies = optional(list(object({
        matchLabelExpressions = list(object({ key = string, values = list(string) }))
      })))
      default     = optional(bool)
      annotations = optional(map(string))
    })), {})
    snapshots = optional(bool)
    snapshotClasses = optional(map(object({
      deletionPolicy = string
      parameters     = optional(map(string))
      default        = optional(bool)
      annotations    = optional(map(string))
    })), {})
    serviceAccountName = optional(string)
    timeout            = optional(string)
    env = optional(list(object({
      name      = string
      value     = optional(string)
      valueFrom = optional(map(map(string)))
    })))
    extraArgs = optional(list(string))
    # YAML text, since the entries of a map must all have one type.
    extraVolumes = optional(string, "null")
    extraVolumeMounts = optional(list(object({
      name      = string
      mountPath = string
      subPath   = optional(string)
      readOnly  = optional(bool)
    })))
  }))
  default  = {}
  nullable = false
}

variable "csi_secrets" {
  description = "A key of csi_drivers => { config = TEXT }, or for Hetzner { token = TEXT }."
  type        = map(map(string))
  default     = {}
  nullable    = false
  sensitive   = true

  validation {
    condition     = alltrue([for name, secret in var.csi_secrets : can(regex("^[-a-z0-9]+ (config|token)$", join(" ", concat([name], keys(secret)))))])
    error_message = "Each entry is named after a key of csi_drivers, and has either config or token."
  }
}

variable "csi" {
  description = "Where the kubelet's directory is, and whether to leave out the DaemonSet."
  type = object({
    kubeletDir      = optional(string)
    controllersOnly = optional(bool)
  })
  default  = {}
  nullable = false
}

variable "csi_controller" {
  description = "The chart's csi.controller: the pods of every driver's controller."
  type = object({
    replicas            = optional(number)
    podDisruptionBudget = optional(bool)
    resources           = optional(map(map(string)))
    nodeSelector        = optional(map(string))
    tolerations         = optional(any)
    affinity            = optional(any)
    priorityClassName   = optional(string)
    podAnnotations      = optional(map(string))
    podLabels           = optional(map(string))
  })
  default  = {}
  nullable = false
}

variable "existing_secrets" {
  description = "NAME => a Secret to mount at /etc/diskwarden/secrets/NAME."
  type        = map(string)
  default     = null
}

variable "secrets" {
  description = "NAME => { KEY => text }, for the files /etc/diskwarden/secrets/NAME/KEY."
  type        = map(map(string))
  default     = {}
  nullable    = false
  sensitive   = true

  validation {
    condition     = alltrue([for name, files in var.secrets : alltrue([for key in concat([name], keys(files)) : can(regex("^[-_A-Za-z0-9]+$", key))])])
    error_message = "A name or key may have only letters, digits, - and _. With a dot in it, the Helm provider would not mask the secret."
  }
}

variable "log" {
  description = "The log's level and format."
  type = object({
    level  = optional(string)
    format = optional(string)
  })
  default  = {}
  nullable = false
}

variable "env" {
  description = "Variables, as in a container. Plans show a value, so take secrets with valueFrom."
  type = list(object({
    name  = string
    value = optional(string)
    valueFrom = optional(object({
      secretKeyRef    = optional(object({ name = string, key = string, optional = optional(bool) }))
      configMapKeyRef = optional(object({ name = string, key = string, optional = optional(bool) }))
      fieldRef        = optional(object({ fieldPath = string }))
    }))
  }))
  default = null
}

variable "env_from" {
  description = "Secrets and ConfigMaps to take variables from."
  type = list(object({
    prefix       = optional(string)
    secretRef    = optional(object({ name = string, optional = optional(bool) }))
    configMapRef = optional(object({ name = string, optional = optional(bool) }))
  }))
  default = null
}

variable "extra_args" {
  description = "More arguments for the agent."
  type        = list(string)
  default     = null
}

variable "extra_volumes" {
  description = "More volumes, as in a Pod."
  type        = any
  default     = null
}

variable "extra_volume_mounts" {
  description = "More mounts, as in a container."
  type = list(object({
    name             = string
    mountPath        = string
    subPath          = optional(string)
    readOnly         = optional(bool)
    mountPropagation = optional(string)
  }))
  default = null
}

variable "resources" {
  description = "The agent's requests and limits."
  type = object({
    requests = optional(map(string))
    limits   = optional(map(string))
  })
  default  = {}
  nullable = false
}

variable "node_selector" {
  description = "Labels of the nodes to run on."
  type        = map(string)
  default     = null
}

variable "tolerations" {
  description = "As in a Pod."
  type = list(object({
    key               = optional(string)
    operator          = optional(string)
    value             = optional(string)
    effect            = optional(string)
    tolerationSeconds = optional(number)
  }))
  default = null
}

variable "affinity" {
  description = "As in a Pod."
  type        = any
  default     = null
}

variable "topology_spread_constraints" {
  description = "As in a Pod."
  type        = any
  default     = null
}

variable "priority_class_name" {
  description = "As in a Pod."
  type        = string
  default     = null
}

variable "termination_grace_period_seconds" {
  description = "As in a Pod."
  type        = number
  default     = null
}

variable "pod_annotations" {
  description = "Annotations of the agent's pods."
  type        = map(string)
  default     = null
}

variable "pod_labels" {
  description = "Labels of the agent's pods."
  type        = map(string)
  default     = null
}

variable "liveness_probe" {
  description = "The timing of the probe of /healthz."
  type = object({
    initialDelaySeconds = optional(number)
    periodSeconds       = optional(number)
    timeoutSeconds      = optional(number)
    failureThreshold    = optional(number)
  })
  default  = {}
  nullable = false
}

variable "readiness_probe" {
  description = "The timing of the probe of /ready."
  type = object({
    initialDelaySeconds = optional(number)
    periodSeconds       = optional(number)
    timeoutSeconds      = optional(number)
    failureThreshold    = optional(number)
  })
  default  = {}
  nullable = false
}

variable "update_strategy" {
  description = "As in a DaemonSet."
  type        = any
  default     = null
}

variable "fullname_override" {
  description = "The name of the objects."
  type        = string
  default     = null
}

variable "rbac" {
  description = "Whether to make roles and bindings."
  type = object({
    create = optional(bool)
  })
  default  = {}
  nullable = false
}

variable "service_account" {
  description = "The agent's service account."
  type = object({
    create      = optional(bool)
    name        = optional(string)
    annotations = optional(map(string))
  })
  default  = {}
  nullable = false
}

variable "service" {
  description = "The Service for /metrics."
  type = object({
    enabled     = optional(bool)
    annotations = optional(map(string))
    labels      = optional(map(string))
  })
  default  = {}
  nullable = false
}

variable "service_monitor" {
  description = "A ServiceMonitor for the Prometheus operator."
  type = object({
    enabled           = optional(bool)
    labels            = optional(map(string))
    interval          = optional(string)
    relabelings       = optional(any)
    metricRelabelings = optional(any)
  })
  default  = {}
  nullable = false
}

variable "prometheus_rule" {
  description = "The alert rules, for the Prometheus operator."
  type = object({
    enabled        = optional(bool)
    labels         = optional(map(string))
    disabledAlerts = optional(list(string))
  })
  default  = {}
  nullable = false
}

variable "grafana_dashboard" {
  description = "The dashboard, in a ConfigMap."
  type = object({
    enabled     = optional(bool)
    labels      = optional(map(string))
    annotations = optional(map(string))
  })
  default  = {}
  nullable = false
}

variable "node_cleanup" {
  description = "The controller for lost nodes."
  type = object({
    enabled        = optional(bool)
    storageClasses = optional(list(string))
    after          = optional(string)
    resources      = optional(map(map(string)))
    nodeSelector   = optional(map(string))
    tolerations    = optional(any)
    affinity       = optional(any)
    serviceAccount = optional(object({
      create      = optional(bool, true)
      name        = optional(string, "")
      annotations = optional(map(string), {})
    }))
  })
  default  = {}
  nullable = false
}

# The release itself.

variable "name" {
  description = "The name of the Helm release."
  type        = string
  default     = "diskwarden"
  nullable    = false
}

variable "namespace" {
  description = "Its namespace, which must allow privileged pods."
  type        = string
  default     = "kube-system"
  nullable    = false
}

variable "create_namespace" {
  description = "Whether to make the namespace."
  type        = bool
  default     = false
  nullable    = false
}

variable "chart" {
  description = "The chart's path or URL; by default the one beside this module."
  type        = string
  default     = null
}

variable "wait" {
  description = "Whether to wait until the agents are ready."
  type        = bool
  default     = true
  nullable    = false
}

variable "timeout" {
  description = "For how many seconds."
  type        = number
  default     = 300
  nullable    = false
}

variable "extra_values" {
  description = "YAML documents of values, which win over the variables."
  type        = list(string)
  default     = []
  nullable    = false
}
