# Chart values for Amazon EKS. See docs/install.md#platforms.

# Each write to a Service makes the cloud controller resync its load balancer, so write seldom.
hashScope: members
loadBalancerInterval: 1m

guard:
  trafficDelay: 2m # must cover the deregistration of a target
  maxHold: 10m # with the delay, under the 15 minutes after which a node group's update fails

# With a network plugin whose Pod addresses the control plane cannot reach, also set:
# hostNetwork: true
