"""What training minimises, a file for each: its examples, its loss and its metrics."""

from linrank.config import Config
from linrank.errors import check_choice
from linrank.models.model import Model
from linrank.training.objectives.pointwise import OBJECTIVES, Objective
from linrank.training.objectives.sampled_negatives import SampledNegatives


def objective_for(config: Config) -> type[Objective]:
    if not config.positives_only:
        check_choice("loss", config.loss, ["auto", *OBJECTIVES.keys() - {SampledNegatives.name}])
        return OBJECTIVES.get(config.loss, Objective)
    check_choice("loss", config.loss, ["auto", SampledNegatives.name])
    return SampledNegatives


def objective_of(model: Model) -> type[Objective]:
    if model.positives_only:
        return SampledNegatives
    return OBJECTIVES.get(model.training.get("loss", ""), Objective)
