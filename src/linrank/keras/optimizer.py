"""AdaGrad that touches only the features in a batch. Keras's own reads every weight each step."""

from typing import Any

import keras
import tensorflow as tf

from linrank import defaults
from linrank.keras.equations import Tensor
from linrank.keras.layers import serializable


@serializable
class SparseAdagrad(keras.optimizers.Optimizer):
    """w ← w − rate · g / √(start + Σ g²), for any Keras model.

    The default ``start`` is the native solver's 1, for a loss averaged over about 1,000 rows.
    """

    def __init__(self, learning_rate: Any = 0.05, start: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.start = start
        self._stretch = self.add_variable((), "ones", "float32", "mean", name="stretch")

    def suit_rows_of(self, length: Tensor) -> None:
        """Scale the rate by √(16 / length), up to 2: every entry's step moves its row's score."""
        length = tf.maximum(length, defaults.KERAS_SHORTEST_ROW)
        self._stretch.assign(tf.sqrt(defaults.KERAS_USUAL_ROW / length))

    def build(self, variables: Any) -> None:
        if self.built:
            return
        super().build(variables)
        self._accumulators = [
            self.add_variable_from_reference(each, "accumulator") for each in variables
        ]
        # Under a distribution strategy, ``update_step`` is given one device's copy of a variable.
        copies_of = tf.distribute.get_strategy().experimental_local_results
        places = {
            id(copy): place
            for place, variable in enumerate(variables)
            for copy in copies_of(variable.value if hasattr(variable, "path") else variable)
        }
        self._place_of = lambda copy: places[id(copy)]

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        accumulator = self._accumulators[self._place_of(variable)]
        rate = tf.cast(learning_rate, "float32") * self._stretch
        if not isinstance(gradient, tf.IndexedSlices):
            self.assign_add(accumulator, tf.square(gradient))
            self.assign_sub(variable, rate * gradient * tf.math.rsqrt(accumulator + self.start))
            return
        rows, places = tf.unique(gradient.indices)
        gradient = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))
        accumulators = tf.gather(accumulator.value, rows) + tf.square(gradient)
        self.assign(accumulator, tf.IndexedSlices(accumulators, rows))
        steps = rate * gradient * tf.math.rsqrt(accumulators + self.start)
        self.assign_sub(variable, tf.IndexedSlices(steps, rows))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"start": self.start}
