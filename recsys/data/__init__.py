"""What training and serving share: ids, snapshots, splits and per-user state."""
