# Made from the chart by make-manifests. Put your image's repository in place of the word in capitals:
#   sed 's|REPOSITORY|...|' manifests.yaml | kubectl apply -f -
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "diskwarden"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: diskwarden
    app.kubernetes.io/name: diskwarden
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "diskwarden"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: diskwarden
    app.kubernetes.io/name: diskwarden
data:
  "kubeletDir": |
    /var/lib/kubelet
  "storageClassMap": |
    local-disk:
      hostDir: /mnt/disks
      mountDir: /mnt/disks
      volumeMode: Block
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: "local-disk"
  labels:
    app.kubernetes.io/name: diskwarden
    app.kubernetes.io/instance: "diskwarden"
    app.kubernetes.io/component: agent
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "diskwarden"
  labels:
    app.kubernetes.io/name: diskwarden
    app.kubernetes.io/instance: "diskwarden"
    app.kubernetes.io/component: agent
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "diskwarden"
  labels:
    app.kubernetes.io/name: diskwarden
    app.kubernetes.io/instance: "diskwarden"
    app.kubernetes.io/component: agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "diskwarden"
subjects:
  - kind: ServiceAccount
    name: "diskwarden"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "diskwarden-events"
  namespace: "default"
  labels:
    app.kubernetes.io/name: diskwarden
    app.kubernetes.io/instance: "diskwarden"
    app.kubernetes.io/component: agent
rules:
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "diskwarden-events"
  namespace: "default"
  labels:
    app.kubernetes.io/name: diskwarden
    app.kubernetes.io/instance: "diskwarden"
    app.kubernetes.io/component: agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "diskwarden-events"
subjects:
  - kind: ServiceAccount
    name: "diskwarden"
    namespace: "kube-system"
---
apiVersion: v1
kind: Service
metadata:
  name: "diskwarden"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: diskwarden
    app.kubernetes.io/name: diskwarden
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: diskwarden
    app.kubernetes.io/instance: "diskwarden"
    app.kubernetes.io/component: agent
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "diskwarden"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: diskwarden
    app.kubernetes.io/name: diskwarden
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: diskwarden
      app.kubernetes.io/instance: "diskwarden"
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: diskwarden
        app.kubernetes.io/name: diskwarden
    spec:
      serviceAccountName: "diskwarden"
      terminationGracePeriodSeconds: 30
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: agent
          image: "REPOSITORY:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
          env:
            - name: MY_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: MY_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: JOB_CONTAINER_IMAGE
              value: "REPOSITORY:0.1.0"
            - name: DISKWARDEN_STATE_HOME
              value: /var/lib/diskwarden
            - name: DISKWARDEN_LOG_LEVEL
              value: info
            - name: DISKWARDEN_LOG_FORMAT
              value: text
          ports:
            - {name: metrics, containerPort: 8080}
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          livenessProbe:
            failureThreshold: 6
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /ready
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: config, mountPath: /etc/provisioner/config, readOnly: true}
            - {name: dev, mountPath: /dev}
            - {name: udev, mountPath: /run/udev, readOnly: true}
            - {name: run, mountPath: /run/diskwarden}
            - {name: tmp, mountPath: /tmp}
            - {name: state-home, mountPath: /var/lib/diskwarden}
            - {name: kubelet-pods, mountPath: "/var/lib/kubelet/pods", readOnly: true, mountPropagation: HostToContainer}
            - {name: disks-0, mountPath: "/mnt/disks", mountPropagation: HostToContainer}
      volumes:
        - {name: config, configMap: {name: "diskwarden"}}
        - {name: dev, hostPath: {path: /dev}}
        - {name: udev, hostPath: {path: /run/udev, type: DirectoryOrCreate}}
        - {name: run, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: state-home, hostPath: {path: /var/lib/diskwarden, type: DirectoryOrCreate}}
        - {name: kubelet-pods, hostPath: {path: "/var/lib/kubelet/pods", type: DirectoryOrCreate}}
        - {name: disks-0, hostPath: {path: "/mnt/disks", type: DirectoryOrCreate}}
