# Chart values for Azure AKS. See docs/platforms.md.

# Each write to a Service makes the cloud controller resync its load balancer, so write seldom.
hashScope: members
loadBalancerInterval: 1m
