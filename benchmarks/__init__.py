"""Speed and memory, measured against peers. docs/performance.md has the results."""
