"""The listwise objective, in which the rows of a request compete with one another."""

from dataclasses import replace

from linrank import defaults
from linrank.config import Config, Settings
from linrank.errors import InputError
from linrank.kernels.losses import LIST_LOSSES
from linrank.progress import logger
from linrank.solvers.problem import Fit
from linrank.training.dataset import Encoded, PreparedLog
from linrank.training.objectives.pointwise import Objective


class Listwise(Objective):
    """Blended with the task's own loss, so that scores stay probabilities or values."""

    name = "listwise"

    @staticmethod
    def obstacle(data: PreparedLog, config: Config) -> str | None:
        """Why it cannot be used, if it cannot."""
        obstacles = {
            "needs requests; name their column with --request": not data.schema.request,
            "needs one order, which several classes lack; give --positive": (
                data.target.task not in LIST_LOSSES
            ),
            "does not run on a GPU": config.device != "cpu",
            f"is not for the {config.solver} solver": config.solver not in ("auto", "sgd"),
        }
        return next(filter(obstacles.get, obstacles), None)

    def solve(self, encoded: Encoded, settings: Settings, start: Fit | None) -> Fit:
        if obstacle := self.obstacle(self.data, self.config):
            if start is None:
                raise InputError(f"the listwise loss {obstacle}")
            logger.warning(f"The loss is pointwise, since the listwise one {obstacle}.")
            return super().solve(encoded, settings, start)
        task = self.data.target.task
        loss = LIST_LOSSES[task](defaults.LISTWISE_SHARE[task])
        problem = replace(encoded.problem, loss=loss, by_request=True)
        return encoded.fit(problem, self.with_metric(settings), start)
