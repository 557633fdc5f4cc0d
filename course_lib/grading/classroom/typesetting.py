"""Untrusted text as HTML: LaTeX becomes MathML, backticks mark code, and all else is escaped."""

import html
import re
from xml.etree.ElementTree import Element, tostring

from latex2mathml.converter import convert_to_element
from markupsafe import Markup, escape

_SPAN = re.compile(
    r"""
    (?P<ticks>`{1,3})(?P<code>[^`]+)(?P=ticks)
    | \\(?P<dollar>\$)
    | (?:\$\$|\\\[)(?P<block>.{1,2000}?)(?:\$\$|\\\])\n?
    | (?P<environment>\\begin\{(?P<name>[a-zA-Z*]+)\}.{1,2000}?\\end\{(?P=name)\})
    | \\\((?P<parenthesized>.{1,1000}?)\\\)
    # To tell a formula from prices: no digit follows it, and no word follows a leading number.
    # It has spaces inside its dollar signs only if it is one letter, or has one of \ ^ _ =.
    | \$(?!\d[\d.,]*\ [a-z]{2})(?=(?!\s)[^$]{1,1000}(?<!\s)\$|[^$]{0,1000}[\\^_=]|\ \w\ \$)
      (?P<inline>(?:(?!\n\n)[^$`]){1,1000})\$(?!\d)
    """,
    re.VERBOSE | re.DOTALL,
)
# Macros can expand exponentially, and the rest would hide some of the text from the reader.
_UNSUPPORTED = re.compile(r"\\(?:def|(?:re)?new[a-z]+|Declare[a-zA-Z]+|phantom)\b|(?<!\\)%")
# Any other attribute, such as href or style, leaves the formula as text.
_LAYOUT_ATTRIBUTE = re.compile(
    r"xmlns|display(style)?|(column|row)[a-z]+|(min|max|math)size|math(variant|color)|[lr]space"
    r"|stretchy|fence|form|accent(under)?|largeop|movablelimits|line(thickness|break)|scriptlevel"
    r"|width|height|depth|voffset|notation|separator|symmetric"
)
_CHILD_COUNTS = dict.fromkeys(["mfrac", "mroot", "msub", "msup"], 2) | {"msubsup": 3}


def typeset_text(text: str) -> Markup:
    """Convert ``text`` to HTML. A formula that is malformed or unsafe stays as it was typed."""
    parts, position = [], 0
    for match in _SPAN.finditer(text):
        parts += [text[position : match.start()], _typeset_span(match)]
        position = match.end()
    return Markup().join([*parts, text[position:]])


def _typeset_span(match: re.Match[str]) -> Markup:
    if match["code"]:
        return Markup("<code>{}</code>").format(match["code"])
    if match["dollar"]:
        return Markup("$")
    block = match["block"] or match["environment"]
    latex = block or match["inline"] or match["parenthesized"]
    try:
        math = _convert_formula(latex, "block" if block else "inline")
    except Exception:  # latex2mathml's exceptions have no common base class
        return escape(match[0])
    return Markup(tostring(math, encoding="unicode"))


def _convert_formula(latex: str, display: str) -> Element:
    """Build a tree, since latex2mathml's own serializer does not escape text."""
    unescaped = re.sub(r"\\.", "", latex)
    if _UNSUPPORTED.search(latex) or unescaped.count("{") != unescaped.count("}"):
        raise ValueError("unsupported command or unbalanced braces")
    # Browsers ignore mathvariant. With braces, a letter becomes its own Unicode symbol.
    latex = re.sub(r"(\\math(?:bb|bf|cal|frak))\s+([a-zA-Z])", r"\1{\2}", latex)
    latex = re.sub(r"(\\(?:begin|end))\{aligned\}", r"\1{align*}", latex)
    math = convert_to_element(latex, display=display)
    for element in math.iter():
        text = element.text or ""
        if (
            re.match(r"\\[a-zA-Z]", text)  # an unknown command
            or len(element) != _CHILD_COUNTS.get(element.tag, len(element))
            or not all(map(_LAYOUT_ATTRIBUTE.fullmatch, element.attrib))
        ):
            raise ValueError(f"invalid element {element.tag}")
        if element.tag == "mi" and len(text) > 1 and text.isalpha():
            element.tag = "mo"  # so that \log x has a space
        element.text = re.sub(r"&#x[\da-fA-F]+;", lambda match: html.unescape(match[0]), text)
    return math
