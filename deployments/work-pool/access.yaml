# What a flow run needs in order to run Jobs: kubectl apply --namespace pipelines -f access.yaml
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: ServiceAccount
    metadata: {name: slotwise}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: slotwise}
    rules:
      - {apiGroups: [batch], resources: [jobs], verbs: [create, get, delete]}
      - {apiGroups: [""], resources: [pods, events], verbs: [list]}
      - {apiGroups: [""], resources: [pods/log], verbs: [get]}
      # Only for tasks whose secrets come from Key Vault or AWS Secrets Manager:
      # - {apiGroups: [""], resources: [secrets], verbs: [create, patch, delete]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: slotwise}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: slotwise}
    subjects:
      - {kind: ServiceAccount, name: slotwise}
