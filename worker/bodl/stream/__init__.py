"""One partition's task: order, label join, outputs and state. No I/O and no clock."""
