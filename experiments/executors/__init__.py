"""Where shards are computed: in this process, or by Ray's workers."""
