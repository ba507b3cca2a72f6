"""What a saved snapshot does with each key and annotation. For fields, the types in `objects/text_types.py` say."""

from muster.engines.kubernetes.controllers.node_plugins import PLUGIN_NAMES
from muster.engines.kubernetes.objects.admission_policy import ALLOWED_TOLERATIONS, DEFAULT_TOLERATIONS

PUBLIC_DOMAINS = (
    r"(?:[\w.-]+\.)?(?:kubernetes\.io|(?:x-)?k8s\.io|openshift\.io|karpenter\.sh|keda\.sh|kubevirt\.io|metal3\.io"
    r"|amazonaws\.com|aws\.com|k8s\.aws|google\.com|gke\.io|azure\.com|openstack\.org|portworx\.com|nvidia\.com"
    r"|amd\.com|eksctl\.io|digitalocean\.com|linode\.com|gardener\.cloud|vmware\.com|medik8s\.io)|muster"
)
OWN_KEYS = (
    "pod-template-hash", "controller-revision-hash", "job-name", "deploymentconfig", "agentpool", "metadata.name",
    "ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler", "CriticalAddonsOnly", "spark-role",
    "strimzi.io/kind", "cluster-api/accelerator",
)  # fmt: skip
ROLE_KEYS = ("cnpg.io/cluster", "cnpg.io/instanceRole", "role", "spilo-role", "spark-role", "strimzi.io/kind")
"""The labels by which the table of operators tells their pods and budgets."""
OWN_VALUES = (
    "master", "worker", "control-plane", "controlplane", "etcd", "infra", "linux", "windows", "amd64", "arm64",
    "nodeshutdown", "primary", "replica", "executor", "KafkaConnect", "KafkaMirrorMaker2",
)  # fmt: skip
"""Kept as a role, a platform or a pool's name. As the name of anything else they are replaced."""
OWN_NAMES = (
    r"(?:kube-(?:system|public|node-lease)|openshift-machine-(?:api|config-operator)|default-scheduler"
    r"|system-(?:cluster|node)-critical|node-bootstrapper"
    r"|system:(?:nodes?|serviceaccounts?|authenticated|bootstrap(?:pers)?|masters))(?![\w-])"
    r"|(?:(?:drain|uncordon)-)?rendered-(?:master-|worker-)?"
    r"|openshift-(?:etcd|kube-(?:apiserver|controller-manager|scheduler))(?![\w-])|installer-|revision-pruner-"
    r"|(?:etcd|kube-apiserver|kube-controller-manager|openshift-kube-scheduler)-guard-(?:pdb)?|node-drain-policy"
    r"|(?:cnpg|kruise)-controller-manager|(?:strimzi-cluster|rook-ceph|catalog)-operator"
    r"|karpenter(?:-controller)?|cluster-autoscaler(?:-operator|-status)?"
    r"|rook-ceph-osd|instance-manager-|kubevirt-disruption-budget-|[a-z0-9]+(?=://)"
    rf"|{PLUGIN_NAMES}"
)

ANNOTATIONS = (
    "cluster.x-k8s.io/paused",
    "cluster.x-k8s.io/owner-kind",
    "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size",
    "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size",
    "machinedeployment.clusters.x-k8s.io/revision",
    "machine.openshift.io/exclude-node-draining",
    "machine.cluster.x-k8s.io/exclude-node-draining",
    "machine.openshift.io/instance-state",
    "remediation.metal3.io/power-on-will-timeout-at",
    "machine.openshift.io/cluster-api-autoscaler-node-group-min-size",
    "machine.openshift.io/cluster-api-autoscaler-node-group-max-size",
    "machineconfiguration.openshift.io/state",
    "karpenter.sh/do-not-disrupt",
    "karpenter.sh/nodeclaim-termination-timestamp",
    "pv.kubernetes.io/bind-completed",
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
    "deployment.kubernetes.io/revision",
    "batch.kubernetes.io/job-index-failure-count",
)
"""Their values are states or numbers. An annotation that is in none of these lists is not saved."""
NAMING_ANNOTATIONS = (
    "cluster.x-k8s.io/cluster-name",
    "cluster.x-k8s.io/cluster-namespace",
    "cluster.x-k8s.io/delete-machine",
    "cluster.x-k8s.io/machine",
    "cluster.x-k8s.io/owner-name",
    "machine.openshift.io/machine",
    "machine.openshift.io/delete-machine",
    "machine.openshift.io/cluster-api-delete-machine",
    "machineconfiguration.openshift.io/currentConfig",
    "machineconfiguration.openshift.io/desiredConfig",
    "machineconfiguration.openshift.io/currentImage",
    "machineconfiguration.openshift.io/desiredImage",
    "machineconfiguration.openshift.io/desiredDrain",
    "machineconfiguration.openshift.io/lastAppliedDrain",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
    "local.path.provisioner/selected-node",
    "kubevirt.io/provisionOnNode",
    "remediation.medik8s.io/node-name",
    "muster/shrunk-for",
    "muster/shrunk-in",
)
SELECTING_ANNOTATIONS = ("openshift.io/node-selector", "scheduler.alpha.kubernetes.io/node-selector")
TOLERATING_ANNOTATIONS = (DEFAULT_TOLERATIONS, ALLOWED_TOLERATIONS)
MESSAGE_ANNOTATIONS = ("machineconfiguration.openshift.io/reason",)
HOOK_ANNOTATIONS = r"pre-(?:drain|terminate)\.delete\.hook\.machine\.cluster\.x-k8s\.io.*"
PRESENCE_ANNOTATIONS = (
    r"host\.metal3\.io/external-remediation|remediation\.metal3\.io/powered-off-for-remediation|"
    r"healthchecking\.openshift\.io/machine-remediation-reboot|"
    r"metal3\.io/BareMetalHost|kubernetes\.io/(?:config\.mirror|limit-ranger)|(?:cluster-autoscaler|karpenter)\..*"
)
"""Only their presence matters."""

VOCABULARY = """
    a account admission affinity all allocate an and anti are as available baseline be been bind bound by calling
    cannot claims cluster config conflict constraints could count cpu create creating deallocate degraded delete denied
    did didn disk disruption drain endpoints enough equal error evict exceed exceeded existing failed find for
    forbidden found free from had has have immediate in instance insufficient is kubelet latest less limit limited list
    looking machine many match matchnodeselector max maximum memory minimum must name network new no node nodes not
    novolumezoneconflict of on operator or per persistent persistentvolume persistentvolumeclaim persistentvolumeclaims
    pid pod podfitshostports pods podsecurity podtoleratesnodetaints pool ports posting preemption pressure
    priorityclass quota ratio read readwriteoncepod ready request requested resource resourceclaim restricted rules
    runtimeclass s satisfy selector service spread status stopped storage t taint taints than that the timeout to
    tolerate too topology unbound unknown unschedulable untolerated up usage used validatingadmissionpolicy violates
    volume volumes waiting was webhook were with zone
"""
"""The words of Kubernetes' messages. The rules recognise a message by them."""
