"""A run as files for a paper: figures, tables, coloured responses and a paragraph of methods."""
