# Chart values for k3s with its own ServiceLB. See docs/install.md#platforms.

# ServiceLB picks its nodes by itself, so a write at each cordon would gain nothing.
hashScope: members

# For a cluster of one node, where a budget for two replicas would block every drain.
# With more nodes, leave these out.
replicaCount: 1
podDisruptionBudget:
  enabled: false
