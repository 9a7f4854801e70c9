"""What makes a node eligible, and the words for it. Pure functions: no I/O, no clock, no logs."""
