import pandas as pd


def assert_same_tables(first, second):
    assert first.tables == second.tables
    for name in first.tables:
        ours, theirs = (
            own.table(name).drop(columns="shard", errors="ignore") for own in (first, second)
        )
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-4, obj=name)
