"""The model families, a file for each, and the trained model that a file holds."""

from linrank.models import lr, fm, ffm  # noqa: F401, I001 (simplest first, as selection tries them)
