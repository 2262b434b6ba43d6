"""Streamlit's command line, with the app imported first so that the first page opens at once."""

from streamlit.web.cli import main

from . import shell  # noqa: F401

main(prog_name="streamlit")
