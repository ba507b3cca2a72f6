# All that `muster check`, `why` and `serve` need: to list and watch these kinds. It reads no Secret, and of
# the ConfigMaps only the cluster autoscaler's status.
#
#   kubectl apply -f read-only.yaml
#   kubectl create clusterrolebinding muster-read-only --clusterrole muster-read-only --user NAME
#
# For a service account, give --serviceaccount NAMESPACE:NAME in place of --user.
# `make docs` writes this file from the table of kinds.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-read-only
rules:
  - apiGroups: [""]
    verbs: [list, watch]
    resources:
      - events
      - limitranges
      - namespaces
      - nodes
      - persistentvolumeclaims
      - persistentvolumes
      - pods
      - replicationcontrollers
      - resourcequotas
      - serviceaccounts
      - services
  - apiGroups: ["admissionregistration.k8s.io"]
    verbs: [list, watch]
    resources:
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
      - mutatingwebhookconfigurations
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
      - validatingwebhookconfigurations
  - apiGroups: ["apps"]
    verbs: [list, watch]
    resources:
      - daemonsets
      - deployments
      - replicasets
      - statefulsets
  - apiGroups: ["apps.openshift.io"]
    verbs: [list, watch]
    resources:
      - deploymentconfigs
  - apiGroups: ["autoscaling"]
    verbs: [list, watch]
    resources:
      - horizontalpodautoscalers
  - apiGroups: ["autoscaling.openshift.io"]
    verbs: [list, watch]
    resources:
      - clusterautoscalers
  - apiGroups: ["batch"]
    verbs: [list, watch]
    resources:
      - cronjobs
      - jobs
  - apiGroups: ["certificates.k8s.io"]
    verbs: [list, watch]
    resources:
      - certificatesigningrequests
  - apiGroups: ["cluster.x-k8s.io"]
    verbs: [list, watch]
    resources:
      - clusters
      - machinedeployments
      - machinedrainrules
      - machinehealthchecks
      - machines
      - machinesets
  - apiGroups: ["config.openshift.io"]
    verbs: [list, watch]
    resources:
      - clusteroperators
      - clusterversions
  - apiGroups: ["coordination.k8s.io"]
    verbs: [list, watch]
    resources:
      - leases
  - apiGroups: ["discovery.k8s.io"]
    verbs: [list, watch]
    resources:
      - endpointslices
  - apiGroups: ["fence-agents-remediation.medik8s.io"]
    verbs: [list, watch]
    resources:
      - fenceagentsremediations
  - apiGroups: ["infrastructure.cluster.x-k8s.io"]
    verbs: [list, watch]
    resources:
      - metal3remediations
  - apiGroups: ["karpenter.sh"]
    verbs: [list, watch]
    resources:
      - nodeclaims
      - nodepools
  - apiGroups: ["keda.sh"]
    verbs: [list, watch]
    resources:
      - scaledobjects
  - apiGroups: ["kubevirt.io"]
    verbs: [list, watch]
    resources:
      - virtualmachineinstances
  - apiGroups: ["longhorn.io"]
    verbs: [list, watch]
    resources:
      - replicas
  - apiGroups: ["machine.openshift.io"]
    verbs: [list, watch]
    resources:
      - machinehealthchecks
      - machines
      - machinesets
  - apiGroups: ["machineconfiguration.openshift.io"]
    verbs: [list, watch]
    resources:
      - machineconfigpools
  - apiGroups: ["node.k8s.io"]
    verbs: [list, watch]
    resources:
      - runtimeclasses
  - apiGroups: ["policy"]
    verbs: [list, watch]
    resources:
      - poddisruptionbudgets
  - apiGroups: ["quota.openshift.io"]
    verbs: [list, watch]
    resources:
      - clusterresourcequotas
  - apiGroups: ["remediation.medik8s.io"]
    verbs: [list, watch]
    resources:
      - nodehealthchecks
  - apiGroups: ["resource.k8s.io"]
    verbs: [list, watch]
    resources:
      - deviceclasses
      - devicetaintrules
      - resourceclaims
      - resourceclaimtemplates
      - resourceslices
  - apiGroups: ["scheduling.k8s.io"]
    verbs: [list, watch]
    resources:
      - priorityclasses
  - apiGroups: ["self-node-remediation.medik8s.io"]
    verbs: [list, watch]
    resources:
      - selfnoderemediations
  - apiGroups: ["storage.k8s.io"]
    verbs: [list, watch]
    resources:
      - csidrivers
      - csinodes
      - csistoragecapacities
      - storageclasses
      - volumeattachments
  - apiGroups: ["longhorn.io"]
    verbs: [list, watch]
    resources: [settings]
    resourceNames: [node-drain-policy]
  - apiGroups: [""]
    verbs: [list, watch]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-status]
  # The custom resources that own pods: those of known operators, and the count of any other.
  - apiGroups: ["postgresql.cnpg.io"]
    verbs: [get]
    resources: [clusters]
  - apiGroups: ["core.strimzi.io"]
    verbs: [get]
    resources: [strimzipodsets]
  - apiGroups: ["apps.kruise.io"]
    verbs: [get]
    resources: [clonesets, statefulsets]
  - apiGroups: ["sparkoperator.k8s.io"]
    verbs: [get]
    resources: [sparkapplications]
  - apiGroups: ["argoproj.io"]
    verbs: [get]
    resources: [workflows]
  - apiGroups: ["*"]
    verbs: [get]
    resources: ["*/scale"]
