"""Group membership, transactions, snapshots, recovery and topics."""
