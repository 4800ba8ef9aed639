"""``linrank export``."""

import os
from pathlib import Path
from typing import Annotated, Literal

import linrank
from linrank.cli.parameters import ModelFile, column_values, option
from linrank.errors import InputError
from linrank.progress import logger


def export(
    model: ModelFile,
    to: Annotated[Literal["savedmodel", "vectors"], option("What to write.")],
    folder: Annotated[Path, option("Where to write.", "DIR", "--output", "-o")],
    context: Annotated[
        list[str] | None,
        option("For vectors: a context column, such as device=phone.", "COL=VALUE"),
    ] = None,
) -> None:
    """Export a TensorFlow SavedModel, or vectors for retrieval."""
    if context and to != "vectors":
        raise InputError("a SavedModel takes its context with each request; drop --context")

    ranker = linrank.load(model)
    if to == "vectors":
        from linrank.inference.vectors import export_vectors

        export_vectors(ranker, folder, column_values(context))
        logger.info("Wrote the vectors to %s.", folder)
        return

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # TensorFlow logs only its errors.
    from linrank.keras import export_savedmodel

    description = export_savedmodel(ranker, folder)
    logger.info("Wrote a SavedModel to %s.", folder)
    for signature, inputs in description["signatures"].items():
        named = (
            name if name == each["column"] else f"{name} (for {each['column']})"
            for name, each in inputs.items()
        )
        logger.info("%s takes %s.", signature, ", ".join(named))
