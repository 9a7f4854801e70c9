"""Which nodes each kind of load balancer uses. A provider is pure, and knows of no other."""
