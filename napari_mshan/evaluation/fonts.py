"""Finding installed fonts for names in any script."""

from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

BASE = "DejaVu Sans"


def printable(text: str) -> tuple[str, list[str]]:
    """The text, and the font families that print it.

    A character that no installed font has is written as its code, so that no two names look alike.
    """
    family_of = {letter: _family_for(letter) for letter in dict.fromkeys(text)}
    shown = "".join(letter if family_of[letter] else f"[U+{ord(letter):04X}]" for letter in text)
    return shown, list(dict.fromkeys([BASE, *filter(None, family_of.values())]))


def set_fonts(figure: Figure) -> None:
    """Make all of a figure's text printable, and none of it mathematics."""
    for text in figure.findobj(Text):
        shown, families = printable(text.get_text())
        text.set(text=shown, fontfamily=families, parse_math=False)


def width(text: str) -> float:
    """Of text that is `printable`, in units of the font's size."""
    return sum(map(_advance, text))


@cache
def _advance(letter: str) -> float:
    font = _font(_family_for(letter) or BASE)
    font.set_size(100, 72)
    return font.load_char(ord(letter)).linearHoriAdvance / 2**16 / 100


def _font(family: str) -> FT2Font:
    """A font is not safe to share between threads, so matplotlib keeps one for each."""
    properties = font_manager.FontProperties(family=[family])
    return font_manager.get_font(font_manager.findfont(properties))


@cache
def _family_for(letter: str) -> str | None:
    if letter.isspace() or (letter.isascii() and letter.isprintable()):
        return BASE
    return next((family for family in _families() if ord(letter) in _letters(family)), None)


@cache
def _families() -> list[str]:
    # matplotlib lists the system's fonts only once, and so misses any installed since.
    manager = font_manager.fontManager
    for path in set(font_manager.findSystemFonts()) - {entry.fname for entry in manager.ttflist}:
        try:
            manager.addfont(path)
        except OSError, RuntimeError, NotImplementedError:
            continue
    names = {
        entry.name for entry in manager.ttflist if (entry.style, entry.weight) == ("normal", 400)
    }
    # The maths and last-resort fonts map letters to other shapes.
    usable = (name for name in names if not name.startswith(("cm", "STIX", "Last Resort")))
    return sorted(usable, key=lambda name: (name != BASE, "Sans" not in name, name))


@cache
def _letters(family: str) -> frozenset[int]:
    try:
        return frozenset(_font(family).get_charmap())
    except OSError, RuntimeError:
        return frozenset()
