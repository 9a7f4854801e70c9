# Chart values for OpenShift. See docs/install.md#platforms.

# Each write to a Service makes the cloud controller resync its load balancer, so write seldom.
hashScope: members
loadBalancerInterval: 1m

# This needs monitoring for user-defined projects to be turned on.
prometheus:
  enabled: true
