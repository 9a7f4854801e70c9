# Chart values for GKE Standard. See docs/install.md#platforms.

# Each write to a Service makes the cloud controller resync its load balancer, so write seldom.
hashScope: members
loadBalancerInterval: 1m

# The control plane of a private cluster reaches Pods only on 443 and 10250.
# Do not combine this with hostNetwork: on the node, 10250 is the kubelet's port.
ports:
  webhook: 10250
