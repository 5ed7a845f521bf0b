"""External comparison indices for two partitions. Each is a formula on statistics that are cached per pair."""
