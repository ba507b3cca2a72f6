# Two of `muster serve`, of which one leads. Name an image below whose entry point is `muster`.
#
#   kubectl apply -f ../kubernetes -f kubernetes.yaml
#   kubectl create secret generic muster-token --namespace muster --from-literal token="$(openssl rand -hex 32)"
#   kubectl create secret tls muster-tls --namespace muster --cert FILE --key FILE
#
# Add --allow-host for each other name by which it is reached. For the page and metrics alone, leave out `journal`,
# `history` and the bindings to muster-operate and muster-journal.
#
# muster reads its configuration once. After a change: kubectl rollout restart --namespace muster deployment/muster
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster
  namespace: muster
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-serve-read-only
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-read-only}
subjects:
  - {kind: ServiceAccount, name: muster, namespace: muster}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: muster-serve-operate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-operate}
subjects:
  - {kind: ServiceAccount, name: muster, namespace: muster}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: muster-serve-journal
  namespace: muster
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-journal}
subjects:
  - {kind: ServiceAccount, name: muster, namespace: muster}
---
# A Secret, because templates hold user data, and because whoever may write the journal may write ConfigMaps here.
apiVersion: v1
kind: Secret
metadata:
  name: muster-config
  namespace: muster
stringData:
  # Add your providers and sets, and turn on the controllers that you want. With none on, muster writes only
  # its history. Add [notify.NAME] tables for notifications.
  muster.toml: |
    version = 1
    journal = "cluster"
    history = "cluster"

    [serve]
    keep_size = false
    repair = false
    remove_gone_nodes = false
    approve_certificates = false
    resume = false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster
  namespace: muster
spec:
  replicas: 2
  selector:
    matchLabels: {app: muster}
  template:
    metadata:
      labels: {app: muster}
    spec:
      serviceAccountName: muster
      terminationGracePeriodSeconds: 30
      # When a roll drains the leader's node, the other carries on. A hard rule could leave a replica with no node.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: muster}
      containers:
        - name: serve
          image: example.invalid/muster:0.1.0
          args:
            - serve
            - --engine=kubernetes
            - --config=/etc/muster/muster.toml
            - --listen=0.0.0.0:8470
            - --allow-host=muster.muster.svc
            - --token-file=/run/muster/token/token
            - --tls-cert=/run/muster/tls/tls.crt
            - --tls-key=/run/muster/tls/tls.key
          ports:
            - {name: https, containerPort: 8470}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/muster, readOnly: true}
            - {name: token, mountPath: /run/muster/token, readOnly: true}
            - {name: tls, mountPath: /run/muster/tls, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: config
          secret: {secretName: muster-config}
        - name: token
          secret: {secretName: muster-token}
        - name: tls
          secret: {secretName: muster-tls}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: muster
  namespace: muster
spec:
  # A replica that cannot read the cluster is not ready, and its page and metrics must still be able to say so.
  publishNotReadyAddresses: true
  selector: {app: muster}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: muster
  namespace: muster
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: muster}
