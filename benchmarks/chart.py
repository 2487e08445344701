"""Draws the forward passes' ratios."""

import matplotlib.pyplot as plt
import numpy as np


def draw(rows, title, path):
    networks, sizes = (list(dict.fromkeys(row[key] for row in rows)) for key in ("Network", "Size"))
    ratios = {(row["Network"], row["Size"]): row["Ratio"] for row in rows}
    figure, axes = plt.subplots(figsize=(8, 3), layout="constrained")
    width, places = 0.8 / len(sizes), np.arange(len(networks))
    for number, size in enumerate(sizes):
        heights = [ratios[network, size] for network in networks]
        bars = axes.bar(places - 0.4 + width * (number + 0.5), heights, width, label=size)
        axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(places, networks)
    axes.set(ylabel="times as fast as the fastest peer", title=title)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
