"""The demo pair: its adapter, its problems, and how both were made."""
