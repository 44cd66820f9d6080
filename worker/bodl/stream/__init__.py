"""One partition's task: order, label join, outputs and state. Does no I/O."""
