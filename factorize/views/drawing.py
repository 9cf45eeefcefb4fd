"""What figures have in common."""

from collections.abc import Sequence

from matplotlib.axes import Axes


def layer_axis(axes: Axes, layers: Sequence[int], positions: Sequence[int]) -> None:
    every = -(-len(layers) // 17)
    axes.set_xticks(positions[::every], [str(layer) for layer in layers[::every]])
    axes.set_xlabel("layer")


def plain_frame(axes: Axes) -> None:
    axes.grid(axis="y", color="0.9")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
