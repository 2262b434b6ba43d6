"""A page that holds all that it needs, and is forbidden to fetch anything."""

from typing import Any

from . import markup
from .styles import asset, markup_style, token_script

_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)


def embedded_view(view: str, start: int) -> str:
    return f'<div data-tokens="{start}"><script type="application/json">{view}</script></div>'


def embedded_figure(figure: Any) -> str:
    data = figure.to_json().replace("<", "\\u003c")
    style = f"height:{figure.layout.height}px"
    return f'<div data-figure style="{style}"><script type="application/json">{data}</script></div>'


def document(title: str, body: str, library: str = "") -> str:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{markup.escaped(title)}</title>
<style>{markup_style()}{asset("document.css", "token_view.css")}</style>
<body>{body}
<script>{library}</script>
<script>{token_script()}{asset("marks.js", "document.js")}</script>
</body>
</html>
"""
