"""The style that all figures share. Only `show` uses pyplot, with its windows and global state."""

import base64
import io
import warnings
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import LogLocator

# Distinguishable with colour vision deficiency.
BLUE = "#0072B2"
ORANGE = "#D55E00"
GREY = "#666666"


class NotebookFigure(Figure):
    """A matplotlib figure that a notebook displays without pyplot. Save it with `savefig`."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()

    def show(self, warn: bool = True) -> None:
        """Display the figure in a window, through pyplot."""
        from matplotlib import pyplot

        pyplot.figure(self)
        pyplot.show()

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """Save the figure, with fallback fonts for characters that the default font lacks."""
        texts = [text for text in self.findobj(Text) if not text.get_text().isascii()]
        fonts = _find_fonts(set("".join(text.get_text() for text in texts)))
        for text in texts:
            text.set_fontfamily([*fonts, "sans-serif"])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            super().savefig(*args, **kwargs)

    def to_data_uri(self) -> str:
        """Encode the figure as an SVG data URI, whose text the browser renders."""
        buffer = io.BytesIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            self.savefig(buffer, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _find_fonts(characters: set[str]) -> list[str]:
    """Return the names of installed fonts that together cover `characters`."""
    names = []
    installed = font_manager.fontManager.ttflist
    for font in sorted(installed, key=lambda f: (f.name != "DejaVu Sans", f.weight != 400)):
        if characters and "Last Resort" not in font.name:
            get_glyph_index = font_manager.get_font(font.fname).get_char_index
            if covered := {char for char in characters if get_glyph_index(ord(char))}:
                names.append(font.name)
                characters = characters - covered
    return names


def create_figure(
    width: float, height: float, rows: int = 1, columns: int = 1
) -> tuple[NotebookFigure, list[Axes]]:
    """Return a figure of `width` by `height` inches, and its axes in row-major order."""
    figure = NotebookFigure((width, height), dpi=150, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def set_log_scale(ax: Axes) -> None:
    """Give `ax` a logarithmic y axis with decimal tick labels, if its data spans a factor of 3."""
    low, high = ax.dataLim.intervaly
    if high < 3 * low:
        return
    multiples = [1.0, 3.0] if high < 1e4 * low else [1.0]
    if high < 20 * low:
        multiples = [1, 1.5, 2, 3, 4, 6, 8]
    ax.set_yscale("log")
    ax.yaxis.set_major_locator(LogLocator(subs=multiples))
    ax.yaxis.set(major_formatter="{x:g}", minor_formatter="")


def format_label(text: str, max_length: int = 40) -> str:
    """Truncate a user's `text` to `max_length` characters, and escape it for mathtext."""
    text = "".join(filter(str.isprintable, " ".join(text.split())))
    if len(text) > max_length:
        text = text[: max_length - 1] + "…"
    return text.replace("$", r"\$")
