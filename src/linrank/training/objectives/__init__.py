"""What training minimises, a file for each: its examples, its loss and its metrics."""

from linrank.config import Config
from linrank.errors import check_choice
from linrank.models.model import Model
from linrank.progress import logger
from linrank.training.dataset import PreparedLog
from linrank.training.objectives.listwise import Listwise
from linrank.training.objectives.pointwise import OBJECTIVES, Objective
from linrank.training.objectives.positives_in_time import PositivesInTime
from linrank.training.objectives.sampled_negatives import SampledNegatives


def objective_for(config: Config, data: PreparedLog | None = None) -> type[Objective]:
    """The one that was asked for. Given ``data``, it makes use of the log's requests or times."""
    if config.positives_only:
        check_choice("loss", config.loss, ["auto", SampledNegatives.name])
        return PositivesInTime if data and data.schema.time else SampledNegatives
    of_positives = {SampledNegatives.name, PositivesInTime.name}
    check_choice("loss", config.loss, ["auto", *OBJECTIVES.keys() - of_positives])
    if config.loss == "auto" and data is not None and data.schema.request:
        if not (obstacle := Listwise.obstacle(data, config)):
            return Listwise
        logger.warning(f"The loss is pointwise, since the listwise one {obstacle}.")
    return OBJECTIVES.get(config.loss, Objective)


def objective_of(model: Model) -> type[Objective]:
    if model.positives_only:
        return PositivesInTime if model.history else SampledNegatives
    return OBJECTIVES.get(model.training.get("loss", ""), Objective)
