"""A parameter of an operation, from a file with one value for each channel."""

from dataclasses import dataclass

from tilecast.array import Array
from tilecast.errors import ArgumentError, naming
from tilecast.io.reading import open_source
from tilecast.ops.operation import Plan
from tilecast.ops.options import Parameter
from tilecast.placement.shapes import Shape, spell_shape


@dataclass
class Channels:
    path: str
    axis: int | None
    _values: Array | None = None  # the file is read once, since it may be a pipe

    def load(self, parameter: Parameter, plan: Plan, shape: Shape) -> Array:
        """Reads and checks the values, and shapes them to broadcast to an input of `shape`."""
        if self._values is None:
            with open_source(self.path, fallback=parameter.format(plan)) as file:
                self._values = file.load()
        with naming(self.path):
            parameter.codes(self._values, plan)
            return _per_channel(self._values, shape, self.axis)


def _per_channel(values: Array, shape: Shape, axis: int | None) -> Array:
    """A vector lies along `axis`. Anything else must broadcast to `shape` as it is."""
    if axis is None and values.size == 1:
        return values.reshape(())
    fits = values.ndim <= len(shape) and all(
        own in (1, other) for own, other in zip(values.shape[::-1], shape[::-1], strict=False)
    )
    is_vector = values.size == max(values.shape, default=1)
    if fits and (axis is None or not is_vector):
        return values
    along = -1 if axis is None else axis
    if not -len(shape) <= along < len(shape):
        raise ArgumentError(f"the input's shape {spell_shape(shape)} has no axis {along}")
    if values.size == 1:
        return values.reshape(())
    if values.size != shape[along] or not is_vector:
        raise ArgumentError(
            f"its shape is {spell_shape(values.shape)}, but axis {along} of the input "
            f"({spell_shape(shape)}) has {shape[along]} channels; see --axis and --shape"
        )
    return values.reshape(-1, *[1] * (len(shape) - 1 - along % len(shape)))
