"""Errors and warnings, as plain text."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import streamlit as st

from ...workbench.core.errors import InputError

_COMPLAINT = "complaint"
# Streamlit turns these into arrows and icons even when they are escaped.
_SHORTHAND = re.compile(r"(?<!\S)(<->|->|<-|--|>=|<=|~=)(?!\S)|:(streamlit|material_\w+):")
_CODE = re.compile(r"(?<!`)(`[^`\r\n]+`)(?!`)")
_WORD_JOINER = "\u2060"
"""It is invisible, and breaks up a shorthand."""


def plain(text: str) -> str:
    """Text that Markdown will show as it is, except that what is in backticks is set as code."""
    parts = _CODE.split(text)  # Prose and code alternate.
    return "".join(part if index % 2 else _escaped(part) for index, part in enumerate(parts))


def in_fields(message: str, fields: Mapping[str, str]) -> str:
    """A message with a form's labels in place of the config's keys. `fields` has them by key."""

    def named(code: re.Match[str]) -> str:
        label = fields.get(code[0].strip("`"))
        return f"“{label}”" if label else code[0]

    return _CODE.sub(named, message)


@contextmanager
def naming_fields(fields: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(in_fields(str(error), fields)) from error


def _escaped(text: str) -> str:
    text = _SHORTHAND.sub(lambda match: match[0][0] + _WORD_JOINER + match[0][1:], text)
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", text)


@contextmanager
def explained() -> Iterator[None]:
    """Bad input ends one part of the page, and says why there."""
    try:
        yield
    except InputError as error:
        st.error(plain(str(error)))


def attempt(action: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[], None]:
    """A widget's callback."""

    def callback() -> None:
        try:
            action(*arguments, **options)
        except InputError as error:
            st.session_state[_COMPLAINT] = str(error)

    return callback


def show_complaint() -> None:
    """Of the last callback. It stands until the next action."""
    if said := st.session_state.pop(_COMPLAINT, None):
        # By this key, the style sheet holds it on the screen however far the page is scrolled.
        st.container(key="notice-complaint").error(plain(said))
