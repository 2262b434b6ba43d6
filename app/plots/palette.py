"""Colours that colour-blind readers can tell apart, and that show on white and on black.

Blue and vermilion stand for the two models, and for nothing else. Most are Okabe and Ito's.
"""

MODEL_COLOURS = {"base": "#0072B2", "rl": "#D55E00"}
GREEN, PURPLE, YELLOW = "#009E73", "#CC79A7", "#D4B800"
SERIES_COLOURS = (GREEN, PURPLE, YELLOW, "#8F7EE5", "#6B8E23", "#A6761D")
GREYS = ("#858585", "#B0B0B0")
GRID = "rgba(133,133,133,0.18)"
BARS_WIDTH = 0.8
"""The share of a category that its group of bars takes, which is also Plotly's own."""
