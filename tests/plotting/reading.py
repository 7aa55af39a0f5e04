"""What a plot shows, read back from its axes."""

import numpy as np


def band_at(ax, x, index=0):
    corners = np.vstack([path.vertices for path in ax.collections[index].get_paths()])
    heights = corners[np.isclose(corners[:, 0], x), 1]
    return heights.min(), heights.max()


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def note_of(ax):
    return ax.get_title(loc="right")


def ticks_of(axis):
    return [text.get_text() for text in axis.get_ticklabels()]
