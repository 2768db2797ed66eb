"""A4 pages that are filled from the top, with text that flows on to the next."""

import io
import re
from collections.abc import Iterator
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from napari_mshan.evaluation.fonts import printable, set_fonts, width

WIDTH, HEIGHT, MARGIN, FOOTER = 595, 842, 42, 24
"""Points."""
ROOM = WIDTH - 2 * MARGIN
LEADING, BOLD_WIDTH = 1.3, 1.16


class Pages:
    def __init__(self) -> None:
        self.figures: list[Figure] = []
        self.new_page()

    def new_page(self) -> None:
        self.figures.append(Figure((WIDTH / 72, HEIGHT / 72)))
        self._top: float = HEIGHT - MARGIN

    def keep(self, height: float) -> None:
        """Start a page unless this one has so much room left."""
        if self._top - height < MARGIN + FOOTER:
            self.new_page()

    def text(self, text: str, size: int = 9, colour: str = "black", *, bold: bool = False) -> None:
        """It comes before the page's figures for a program that reads it."""
        style: dict[str, Any] = {
            "size": size,
            "color": colour,
            "weight": "bold" if bold else "normal",
        }
        for line in wrapped(text, ROOM / size / (BOLD_WIDTH if bold else 1)):
            self.keep(LEADING * size)
            self._top -= LEADING * size
            self.figures[-1].text(MARGIN / WIDTH, self._top / HEIGHT, line, zorder=-1, **style)
        self._top -= 0.4 * size * bool(text)

    def heading(self, text: str, followed_by: float = 30) -> None:
        self.keep(followed_by + 26)
        self._top -= 8
        self.text(text, 10, bold=True)

    def panels(
        self, count: int, across: int, height: float, gap: tuple[float, float], indent: float = 0
    ) -> Iterator[Axes]:
        """Axes in rows, each with a `gap` below and to the right, and an `indent` to the left."""
        for number in range(count):
            if not number % across:
                self.keep(height + gap[0])
                self._top -= height + gap[0]
            left = MARGIN + number % across * ROOM / across + indent
            side = ROOM / across - gap[1] - indent
            box = (left / WIDTH, (self._top + gap[0]) / HEIGHT, side / WIDTH, height / HEIGHT)
            yield self.figures[-1].add_axes(box)

    def to_pdf(self, footer: str) -> bytes:
        content = io.BytesIO()
        with PdfPages(content) as pdf:
            for number, figure in enumerate(self.figures, 1):
                lines = wrapped(f"Page {number} of {len(self.figures)}. {footer}", ROOM / 7)
                place = MARGIN / WIDTH, (MARGIN + FOOTER / 2) / HEIGHT
                figure.text(*place, "\n".join(lines), size=7, color="dimgrey", va="top")
                set_fonts(figure)
                pdf.savefig(figure, dpi=200)
        return content.getvalue()


def wrapped(text: str, room: float) -> list[str]:
    """Like `textwrap`, but by the letters' widths. `room` is in units of the font's size."""
    lines = []
    for paragraph in text.splitlines():
        line, used = "", 0.0
        for word in re.findall(r"\S+ ?", printable(" ".join(paragraph.split()))[0]):
            for part in [word] if width(word) < room / 2 else word:
                if used + width(part) > room:
                    lines.append(line.rstrip())
                    line, used = "", 0.0
                line, used = line + part, used + width(part)
        lines.append(line)
    return lines
