"""Opening and reading the app's pages under Streamlit's AppTest."""

import html
import re

from streamlit.testing.v1 import AppTest


def opened(folder, page="Findings", **params):
    script = (
        "from pathlib import Path\nfrom forkpoint.app.browser.shell import show_app\n"
        f"show_app(Path({str(folder)!r}))"
    )
    app = AppTest.from_string(script, default_timeout=120)
    app.query_params.update(page=page, **params)
    return sound(app.run())


def sound(app):
    assert not app.exception, app.exception[0].stack_trace
    return app


def click(app, key):
    return sound(app.button(key).click().run())


def text_of(app):
    parts = [element.proto.body for element in app.get("html")]
    parts += [element.value for element in (*app.markdown, *app.caption)]
    return html.unescape(re.sub("<[^>]*>", "", " ".join(parts)))


def param(app, key):
    return app.session_state["address"][key]


def picker(app, key):
    """The select box over a key of the URL."""
    [box] = [box for box in app.selectbox if (box.key or "").startswith(f"pick/{key}/")]
    return box


def chart_titles(app):
    bodies = " ".join(element.proto.body for element in app.get("html"))
    titles = re.findall("fp-chart-heading'><div class='fp-title'>(.*?)</div>", bodies, re.S)
    assert len(titles) == len(app.get("plotly_chart"))
    return list(map(html.unescape, titles))
