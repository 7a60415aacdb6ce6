"""The store protocol, its back ends, the hash chain, snapshots and leases."""
