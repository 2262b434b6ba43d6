"""The run folder: its record, its tables and their shards."""
