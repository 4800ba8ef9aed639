"""Deciding whether a training log gets history, and joining that to its rows."""

from dataclasses import replace

from linrank import defaults
from linrank.config import Config
from linrank.errors import InputError
from linrank.training.dataset import PreparedLog
from linrank.training.history.replay import Replay, replay_of


def with_history(
    data: PreparedLog, config: Config, by_default: bool
) -> tuple[PreparedLog, Replay | None]:
    """The log with each row's history, and the replay that gave it. Without one, it has none."""
    log, schema = data.log, data.schema
    is_tried = config.history is None and by_default and log.n_rows >= defaults.HISTORY_ROWS
    is_possible = schema.time and data.catalogs and data.target.outputs == 1
    if (config.history or is_tried) and is_possible:
        replay = replay_of(log, schema, config)
        if replay.span:
            joined = replay.joined(log, replay.mixed_ages(config.seed))
            return replace(data, log=joined, history=replay.history()), replay
    if config.history:
        raise InputError(
            "with --history, the log needs rows of several times, and labels with one order; "
            "check --time, or give --positive"
        )
    return data, None
