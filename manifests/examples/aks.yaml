# Chart values for Azure AKS. See docs/install.md#platforms.

# Each write to a Service makes the cloud controller resync its load balancer, so write seldom.
hashScope: members
loadBalancerInterval: 1m
