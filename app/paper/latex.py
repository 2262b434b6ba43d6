"""Any text as LaTeX. The result is ASCII, so it needs no particular engine or font encoding."""

import re
import unicodedata

from ..plots.palette import PURPLE

PREAMBLE = (
    r"""% Input this file in a paper's preamble.
\usepackage{booktabs}
\usepackage{graphicx}
\usepackage{xcolor}
% The folder of this file, as seen from the paper.
\providecommand{\fpfolder}{.}
% Shrinks a figure or a table only if it is wider than the line.
\newsavebox{\fpbox}
\newcommand{\fpfit}[1]{\sbox{\fpbox}{#1}%
  \ifdim\wd\fpbox>\linewidth\resizebox{\linewidth}{!}{\usebox{\fpbox}}\else\usebox{\fpbox}\fi}
% A cell of several lines: \fplines{t or b}{l or r}{first\\second}.
\newcommand{\fplines}[3]{\begin{tabular}[#1]{@{}#2@{}}#3\end{tabular}}
% A character by its code point. XeLaTeX and LuaLaTeX print it, if the font has it.
\newcommand{\fpcode}[1]{\allowbreak{\setlength{\fboxsep}{0.6pt}\fbox{\tiny U+#1}}}
\ifdefined\Umathcode
  \DeclareRobustCommand{\fpchar}[1]{\iffontchar\font"#1 \symbol{"#1}\else\fpcode{#1}\fi}
\else
  \DeclareRobustCommand{\fpchar}[1]{\fpcode{#1}}
\fi
% A response, and a token with a shade from 0 to 100.
\newenvironment{fpresponse}
  {\par\small\ttfamily\raggedright\frenchspacing\setlength{\parskip}{0pt}}{\par}
\newcommand{\fptoken}[2]{{\setlength{\fboxsep}{0pt}\colorbox{fpshade!#1}{\strut#2}}}
\newcommand{\fpchanged}[2]{\fptoken{#1}{\underline{\smash{#2}}}}
\newcommand{\fpcontext}[1]{\textcolor{gray}{#1}}
\definecolor{fpshade}{HTML}{"""
    + PURPLE.removeprefix("#")
    + "}\n"
)

# Each word is a character, and then how LaTeX spells it.
_MATHS = r"""
    ×\times ÷\div ±\pm ·\cdot ⋅\cdot −- ≤\leq ≥\geq ≠\neq ≈\approx ≡\equiv ∞\infty √\surd
    ∑\Sigma ∫\smallint ∂\partial ∈\in ∩\cap ⊂\subset ⊆\subseteq →\rightarrow ←\leftarrow
    ↔\leftrightarrow ⇒\Rightarrow ⇔\Leftrightarrow ↵\hookleftarrow ⇥\mapsto •\bullet ‖\|
    ∀\forall ∃\exists ∠\angle △\triangle ⊥\perp °^\circ ¹^1 ²^2 ³^3 ₀_0 ₁_1 ₂_2 ₃_3
"""
_TEXT = r"""
    _\_ <\textless{} >\textgreater{} |\textbar{} '\textquotesingle{} `\textasciigrave{}
    …\ldots{} “\textrm{``} ”\textrm{''} –\textrm{--} —\textrm{---} ß\ss{} æ\ae{} ø\o{} œ\oe{}
    £\pounds{}
"""
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_COMBINING = "\u0300\u0301\u0302\u0303\u0304\u0306\u0308\u030a\u030c\u0327"
_ACCENTS = dict(zip(_COMBINING, "`'^~=u\"rvc", strict=True))


def _greek(name: str) -> str:
    case = "CAPITAL" if name[0].isupper() else "SMALL"
    return unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('MBD', 'MD')}")


_SPELLINGS = {
    **{sign: rf"\{sign}" for sign in "#%&"},
    # A typewriter font has these at their places in ASCII, whatever its encoding.
    **{sign: rf"\texttt{{\symbol{{{ord(sign)}}}}}" for sign in '\\{}^~"$'},
    # After a table's line break, these would be taken for its arguments.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\u2018": "{`}",
    "\u2019": "{'}",
    "\xa0": "~",
    **{word[0]: word[1:] for word in _TEXT.split()},
    **{word[0]: rf"\ensuremath{{{{{word[1:]}}}}}" for word in _MATHS.split()},
    **{_greek(name): rf"\ensuremath{{\{name}}}" for name in _GREEK.split()},
}
_IN_PROSE = _SPELLINGS | {"$": r"\$", "\n": _SPELLINGS["↵"], "\t": _SPELLINGS["⇥"]}
_IN_TYPEWRITER = _IN_PROSE | {sign: rf"\symbol{{{ord(sign)}}}" for sign in '\\{}^~"$_<>|'}
_IN_TYPEWRITER[" "] = r"\ "
CODE_POINT = re.compile(r"\\fpchar\{([0-9A-F]+)\}")


def escaped(text: object) -> str:
    """For a caption, a cell or a sentence."""
    spelt = "".join(_spelt(character, _IN_PROSE) for character in str(text))
    spelt = re.sub(r"(?<=[A-Za-z])\\textquotesingle\{\}(?=[a-z])", "'", spelt)  # An apostrophe.
    return _without_ligatures(re.sub("(?<= ) ", r"\\ ", spelt))


def typewritten(text: str) -> str:
    """For a model's text in a typewriter font, with every space kept."""
    return _without_ligatures("".join(_spelt(character, _IN_TYPEWRITER) for character in text))


def printed_width(text: str) -> int:
    """In characters. A code point in its box takes about seven."""
    return len(text) + (0 if text.isascii() else 6 * len(CODE_POINT.findall(escaped(text))))


def _spelt(character: str, spellings: dict[str, str]) -> str:
    if character in spellings:
        return spellings[character]
    if " " <= character <= "~":
        return character
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return rf"\textrm{{\{_ACCENTS[marks[0]]}{{{letter}}}}}"
    return rf"\fpchar{{{ord(character):04X}}}"


def _without_ligatures(latex: str) -> str:
    """Two hyphens or commas would print as one sign. The dashes spelt above end in a brace."""
    return re.sub(r"(\\textrm\{-+\})|([-,])(?=\2)", lambda m: m[1] or f"{m[2]}{{}}", latex)


def sentences(*parts: str) -> str:
    """Those that are not empty, each with its full stop."""
    return " ".join(part if part[-1] in ".?!" else f"{part}." for part in parts if part)
