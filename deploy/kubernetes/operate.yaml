# What `muster drain`, `undrain`, `maintain`, `retire` and `fix` need on top of read-only.yaml. Bind both roles.
#
#   kubectl apply -f read-only.yaml -f operate.yaml
#   kubectl create clusterrolebinding muster-read-only --clusterrole muster-read-only --user NAME
#   kubectl create clusterrolebinding muster-operate --clusterrole muster-operate --user NAME
#
# Leave out the writes that you do not use. It cannot delete a pod, only ask for its eviction.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: muster-operate
rules:
  # Every operation: lock and cordon a node, and taint one whose machine is off.
  - apiGroups: [""]
    verbs: [patch]
    resources: [nodes]
  - apiGroups: [""]
    verbs: [create]
    resources: [pods/eviction]
  # --surge
  - apiGroups: ["apps"]
    verbs: [patch]
    resources: [deployments/scale]
  # retire, and fix for a superseded node or a Machine whose Node is gone
  - apiGroups: [""]
    verbs: [delete]
    resources: [nodes]
  - apiGroups: ["machine.openshift.io"]
    verbs: [patch, delete]
    resources: [machines]
  - apiGroups: ["machine.openshift.io"]
    verbs: [patch]
    resources: [machinesets]
  - apiGroups: ["cluster.x-k8s.io"]
    verbs: [patch, delete]
    resources: [machines]
  - apiGroups: ["cluster.x-k8s.io"]
    verbs: [patch]
    resources: [machinedeployments, machinesets]
  - apiGroups: ["karpenter.sh"]
    verbs: [delete]
    resources: [nodeclaims]
  # fix for a kubelet's certificate request
  - apiGroups: ["certificates.k8s.io"]
    verbs: [patch]
    resources: [certificatesigningrequests/approval]
  - apiGroups: ["certificates.k8s.io"]
    verbs: [approve]
    resources: [signers]
    resourceNames: [kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving]
