# Chart values for bare metal with MetalLB. See docs/install.md#platforms.

# MetalLB goes on announcing from a node that is being drained, until it has the exclude label.
guard:
  trafficDelay: 15s # must cover the move of an L2 address, or the withdrawal of a BGP route
