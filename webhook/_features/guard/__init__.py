"""`--guard-drains`: takes a leaving node out of its load balancers before its Pods go."""
