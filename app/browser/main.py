"""Streamlit runs this file as a script, so it imports by absolute name."""

import sys
from pathlib import Path

from forkpoint.app.browser.tokens_page import show_page

show_page(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
