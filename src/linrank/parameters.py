"""scikit-learn's protocol for parameters. Its base class would slow the first ranking."""

from copy import deepcopy
from dataclasses import fields
from typing import Any, Self

from linrank.config import ALIASES, Config
from linrank.errors import InputError, check_choice
from linrank.models.family import FAMILIES

_NESTED = "model__"


class Parameters:
    """The options as they were given, and the ``config`` that they come to."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Every option, with None for a default. ``deep`` adds those of a model's estimator."""
        found = dict.fromkeys(each.name for each in fields(Config) if each.metadata) | self._given
        if deep and not isinstance(model := self._given["model"], str):
            found |= {_NESTED + name: value for name, value in model.get_params().items()}
        return found

    def set_params(self, **options: Any) -> Self:
        """Change options for the next ``fit``. If one is wrong, none changes."""
        nested = {n.removeprefix(_NESTED): options.pop(n) for n in [*options] if _NESTED in n}
        given = self._given | options
        if nested:
            if isinstance(given["model"], str):
                raise InputError(f"the model is no estimator; drop the prefix {_NESTED}")
            given["model"] = deepcopy(given["model"]).set_params(**nested)
        self._configure(given)
        return self

    def __repr__(self) -> str:
        given = dict(self._given)
        words = [
            repr(given.pop("model")),
            *(f"{n}={v!r}" for n, v in given.items() if v is not None),
        ]
        return f"{type(self).__name__}({', '.join(words)})"

    def __sklearn_clone__(self) -> Self:
        return type(self)(**deepcopy(self._given))

    def __sklearn_tags__(self) -> Any:
        """Only scikit-learn calls this, as its searches do."""
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))

    def _configure(self, parameters: dict[str, Any]) -> None:
        given = {ALIASES.get(name, name): value for name, value in parameters.items()}
        config = Config.of(given["model"], {n: v for n, v in given.items() if n != "model"})
        check_choice("model", config.model, [*FAMILIES, "auto"])
        self._given, self.config = given, config
