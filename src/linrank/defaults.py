"""The table of defaults: every tuned constant, with what it is and why it has its value.

Work is counted in entries visited, never in seconds, so that no choice depends on the machine. An
*entry* is a non-zero feature of a row. A log's *span* is the time from its first row to its last.
Sizes that only suit caches, threads or samples stay where they are used.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

# --- Reading columns and labels

FIRST_VALUES = 500  # Values looked at first: enough to rule a type out before parsing them all.
STRAY_CELLS = 0.05  # Numbers or dates with at most this share of other text are those, with typos.
# A third label is refused as a typo if its share of all rows, and its size beside the second
# label, are both within one of these pairs. The rarer it is, the less likely it is a class.
STRAY_LABELS = (0.001, 0.1), (0.01, 0.02)
RECURRING_CODE_ROWS = 5  # Rows that an integer needs to count as a code. Fewer teach too little.
# Integers are also read as categories if bins would merge more than this share of the rows with
# a commoner value. Below it, bins lose little.
MERGED_CODE_SHARE = 0.2
SHARED_WORDS = 0.5  # Words that a title shares with others, on average. Fewer would waste a trial.
NUMBER_KNOTS = 5  # Of a piecewise-linear number. More overfit a small log; a large one has bins.
VECTOR_COMPONENTS = 64  # Kept of a longer embedding. Each is an entry, so time grows with them.
SAMPLED_VECTORS = 4096  # For finding those principal components: many times their number.
LARGEST_VECTOR_VALUE = 3.0  # A usual vector has length 1. Clipping keeps an outlier from harm.

# --- Columns that are stored for each user or item

# A column belongs to an id if the id's rows agree this much, where 0 is chance and 1 is always.
# It is below 1 because a price or a name changes now and then.
NEARLY_CONSTANT = 0.9
# Where items outnumber users, an item's column that agrees this much within a user is personal,
# and is not shown.
PERSONAL_AGREEMENT = 0.5
ENOUGH_EXCEPTIONS = 20  # Disagreements that chance must give, to tell a constant column from it.
RARE_VALUE_IDS = 50  # With fewer of those, so many ids that have an unusual value are added.
NEIGHBOURING_ROWS = 200  # Rows so near in time share whatever the moment decides, such as a sale.
USUAL_TEXT_ROWS = 3  # A text in fewer rows is a note, and does not replace a commoner title.
UNIQUE_TITLES = 0.8  # Share of texts that are unique, in a column of titles. A few items share one.
MOST_CONTEXTS = 50  # Values of a column that describes the visit, such as a device. Those have few.
# With positives only, a column that differs from the item's stored value more often than this
# describes the purchase, and would leak. An amount differs more often than a price changes.
MOST_PURCHASE_EXCEPTIONS = 0.05

# --- Held-out rows

MIN_VALIDATION_ROWS = 50  # Fewer would stop a solver by chance.
VALIDATION_ROWS = 100_000  # The most. More change no choice, and cost time in every epoch.
# Rows with equal features are a *cell*, which is held out whole if the log is aggregated or has
# duplicates.
DUPLICATED_ROWS_PER_CELL = 1.01  # With no more on average, duplicates are too few to matter.
MOST_ROWS_PER_CELL = 10  # An aggregated log has a few weighted rows for each cell.
FEWEST_CELLS = 100  # With fewer, holding some out whole would hide their values from the model.
DUPLICATE_AGREEMENT = 0.6  # Of a cell's labels. Independent outcomes agree far less than copies.

# --- Requests

# The share of rows that must fit a pattern, such as lying in lists, for it to be taken as a fact.
# Ratings that happen to share a second are far fewer, and a feed's lists are more.
CLEAR_MAJORITY = 0.8
FEWEST_REQUESTS = 20  # Fewer groups of rows could be chance, or a real category's values.
MOST_REQUEST_ROWS = 200  # With no user column, a value in more rows is a category, not a request.
MOST_USERS_PER_REQUEST = 1.05  # On average. A few visitors log in midway; counters are reused more.
# A session id lasts at most so many seconds, and this share of the span. A longer one may teach.
LONGEST_VISIT, LONGEST_VISIT_SHARE = 86_400, 0.1
# The listwise part of the loss. The rest is the task's own, which keeps the scores calibrated.
LISTWISE_SHARE = {"binary": 0.99, "regression": 0.98}
LONGEST_LIST = 128  # Longer requests are cut up, since all of a list's steps use its old scores.
# The L2 penalty on a listwise model's calibration: in a fit, and in an update, whose few rows must
# not move it far.
LEVEL_RIDGE = 2.0, 200.0
LEAST_SLOPE = 0.05  # Calibration may flatten scores that say nothing, but not reverse their order.

# --- History

HISTORY_ROWS = 2000  # The fewest to try it on. With fewer, held-out rows cannot tell if it helps.
PRIOR_ROWS = 5.0  # A mean label is smoothed with so many average rows, as a few say little.
SHORTEST_HALF_LIFE = 5  # In median gaps between an id's events: enough events for a mean.
LONGEST_HALF_LIFE = 0.5  # Of the span. Longer counts would keep growing after training.
HALF_LIFE_RANGE = 64  # The least ratio of the longest to the shortest, so that the four differ.
HISTORY_KNOTS = 8  # Of each statistic's piecewise-linear curve: enough to bend, and few to learn.
HISTORY_VALUE = 0.5  # Of each statistic, beside an id's 1, so that the many do not drown the few.
STRAY_TIMES = 0.001  # Share of the times at either end that the span ignores, as they may be wrong.
# Training shows history of mixed ages, so that one model suits live events and a frozen file.
FRESH = 0.3  # The share of requests that see every earlier event.
YOUNGEST_AGE = 10  # Seconds. The others' ages are log-uniform, from this
OLDEST_AGE = 0.3  # to this share of the span, which leaves early requests no history at all.
# It also masks ids that a model trained earlier would have lacked, to learn what a new id does.
OLDEST_MODEL = 0.3  # Of the span: how long a model is expected to serve.
SETTLING = 0.03  # Of the span. An id first seen after this is new, and not just new to the log.
# A model with history may be blended with a *plain* one, which has none and knows old ids better.
PLAIN_SHARES = 0.0, 0.3, 0.5  # Those tried. More costs new users more than it gains old ones.
MOST_PLAIN_SHARE = 0.75  # Also tried where users come back, as ids may then be most of the score.
PAST_SHARE = 0.85  # For rows dated within the training log, where ids were learnt from both sides.

# --- Pair rates: counts and mean labels for pairs of columns

MOST_RATE_ROWS = 5_000_000  # Training keeps every row's statistics in memory.
PAIRS_IN_A_BATCH, MOST_PAIRS_TRIED = 8, 48  # Most tables have no useful pair, and end at one batch.
# A pair is screened by a χ² of the model's errors, in cells of its count and of its mean label,
# in standard deviations. Those are few, so that each has many rows.
PAIR_COUNT_EDGES, PAIR_MEAN_EDGES = (1, 3, 7), (-0.4, 0, 0.4)
PAIR_EVIDENCE = 50  # The χ² that passes. With at most 13 cells, chance takes it to about 35.
MOST_RATES = 10  # Pairs that are kept. Weak ones add up, to about so many.
RATES_MARGIN = 0.01  # The relative gain that they must bring, since they slow ranking down.
RATE_PRIOR_ROWS = 1.0  # Smoothing is light, since most pairs have only a row or two.
RATE_KNOTS = 4  # Of each statistic's piecewise-linear curve. More overfit.

# --- Baselines

POPULARITY_HALF_LIFE = 0.1  # Of the span: recent enough to follow trends, with rows enough.
MOST_POPULAR = 1_000_000  # Items whose popularity is kept. Rarer ones are near the mean anyway.
BEST_SELLERS, BUY_AGAIN = 0.03, 0.15  # Half-lives, of the span. One user's orders are the sparser.
FALLBACK_ROWS = 1000  # Held-out rows that a baseline needs to win. On fewer, it may by chance.

# --- Early stopping and model selection

# Epochs without a gain. The second is for a small log, whose loss is noisy and whose epochs are
# cheap: one with fewer rows than NOISY_VALIDATION_ROWS.
PATIENCE = 2, 6
NOISY_VALIDATION_ROWS = 5000
LEAST_GAIN = 1e-4  # A smaller relative gain is no reason to go on.
# Over the root of the held-out rows, or requests, this is about the standard error of a relative
# gain. A rival must win by that much.
GAIN_DEVIATION, REQUEST_GAIN_DEVIATION = 0.2, 0.5
LARGER_MODEL_MARGIN = 1e-3  # The relative gain that a larger and slower model must bring.
MOST_FFM_FIELDS = 100  # For the model "auto" to try an FFM, whose rows cost the square of this.
MOST_FFM_BYTES = 1 << 30  # Unasked, a model should not take more.

# --- The sgd solver


class Online(NamedTuple):
    """A model family's defaults for the sgd solver."""

    rank: int | None
    positives_rank: int | None  # Sampled negatives give many more examples, which support more.
    factor_l2: float
    rate: Callable[[float], float] = lambda row_length: 0.05
    trial_factor_l2: float | None = None  # Given, auto starts there and may try a strong one.
    ample_rows: float = math.inf  # Past so many, the penalty falls in proportion, to a tenth.

    def penalty(self, n_rows: int) -> float:
        return float(f"{self.factor_l2 * min(max(self.ample_rows / n_rows, 0.1), 1):.2g}")


LR = Online(None, None, 2e-4)
# Every entry's step moves an FM's score, so long rows need short steps.
FM = Online(16, 64, 5e-3, lambda n: round(min(max(0.2 / math.sqrt(n), 0.005), 0.1), 3), 0.015)
# A vector meets one field, so it is short and needs less penalty.
FFM = Online(4, 16, 2e-3, ample_rows=60_000)

PLAIN_SGD_RATE = 0.005  # Far below AdaGrad's, since its steps never shrink.
INIT_STDEV = 0.01  # Of latent vectors. Interactions start near zero, and so add no noise.
MOST_EPOCHS = 100  # Early stopping comes first on all but noiseless data.
LINEAR_FORGETTING = 0.2  # A linear weight's decay, beside a vector's: one number overfits less.
AVERAGING_RECENCY = 3  # In an average of weights, epoch t counts as t³ (Shamir and Zhang, 2013).
# A row that stands for many is cut into lighter copies, since one step can go only so far: into
# so many rows in all, which is cheap, but at least so many copies of a usual row.
MOST_COPIED_ROWS, FEWEST_COPIES = 500_000, 2
FEWEST_POSITIVES = 100  # To recalibrate the intercept. With fewer, the rate is a tenth uncertain.
NEGLIGIBLE_SHIFT = 0.03  # A smaller shift of the intercept is within the noise of its sample.

# --- The sgd solver on a GPU, where a batch's steps are all taken from the same old weights

LARGEST_BATCH = 4096  # Rows. It bounds how stale a score may be.
LARGEST_PLAIN_BATCH = 16  # Plain SGD has nothing to damp a sum of many gradients.
FEWEST_BATCHES = 100  # In a pass, so that a small log still gets many steps.
# A batch has so many rows for each root of the rows before it: the first number over the learning
# rate, as long steps overshoot sooner, but at most the second.
BATCH_GROWTH, MOST_BATCH_GROWTH = 0.2, 4.0

# --- The auto solver. Each kind of work is a budget, and gives a count within the bounds beside it.

AMPLE_SWEEP = 1_500_000  # Work of an MCMC sweep. Up to here, MCMC is chosen without trying SGD.
LARGEST_SWEEP = 7_000_000  # Beyond this, even the shortest chain takes many times as long as SGD.
MCMC_DRIFT_ENTRIES = 375_000  # With history MCMC seldom wins, so it is tried only on so few.
SHORT_ROW = 12  # Entries. With more, a short chain is slower than SGD to find the interactions.
FEWEST_SWEEPS = 50  # One who asks for fewer epochs means passes of SGD.
SMALL_LOG = 7_000_000  # Entries. Up to here, one more fit is cheap, and held-out rows are missed.
SGD_WORK, SGD_PASSES = 200_000_000, (2, 40)  # Large logs are at their best after few epochs.
BLIND_WORK = 100  # Passes times a row's entries, with no validation: long rows overfit sooner.
HISTORY_WORK, HISTORY_PASSES = 25_000_000, (2, 4)  # With history. More add under 0.001 of AUC.
# With history, interactions say how far to trust each age of it, so their penalty is light: the
# first number over the rows, within the bounds.
HISTORY_PRIOR, HISTORY_FACTOR_L2 = 100, (0.0005, 0.003)
# In case interactions only overfit, a second fit has a penalty that brings an FM close to LR.
STRONG_L2_PER_ENTRY, LEAST_STRONG_L2 = 0.01, 0.15
STRONG_L2_EPOCHS = 5  # Its fewest epochs on long rows, which only gain from more.
# LR's penalty starts at so much for each of a row's entries, up to so many, as if they shared
# equally in a score of about unit size.
FIRST_L2_PER_ENTRY, MOST_L2_ENTRIES = {"binary": 0.6, "multiclass": 0.6, "regression": 1.2}, 50
SEARCH_WORK, SOLVES = 60_000_000, (2, 8)  # In the search for LR's penalty. Large logs need little.
L2_STEP = 2.5  # That search's factor. The loss is flat within it of the best penalty.
SEARCH_TOL = 1e-2  # Its tolerance: enough to order two penalties.


def forgetting(row_size: float) -> float:
    """A row's rare features together can tell it from any other, the more so the more it has."""
    return round(min(row_size, 40) ** 2 / 16, 1)


# --- The als solver

ALS_RANK, ALS_SWEEPS = 8, 50  # fastFM's rank. Early stopping ends most fits sooner.
ALS_CLASSES = {"l2": 1.5, "factor_l2": 10.0, "init_stdev": 0.02}  # Beside the summed loss.


def als_values(scale: float) -> dict[str, float]:
    """Latent vectors grow with the root of the labels' scale, and the loss with its square."""
    return {"l2": 4.0, "factor_l2": 14 * scale, "init_stdev": 0.1 * math.sqrt(scale)}


# --- The mcmc solver

MCMC_RANK = 16  # Twice this gains under 0.001, for twice the time.
MOST_CHAINS = 8  # One runs on each thread. More only average away what little noise is left.
ROUND = 5  # Sweeps whose vectors are averaged. Over twice as many, they rotate too far for that.
BURN_IN = 10  # Sweeps that are dropped, since they still remember the start.
RECENCY = 0.5  # Later ones do a little, so a round's weight is this power of its number.
# A chain stops when its mean still moves by only this share of the squared error. Going on would
# gain under 0.001 of AUC or of RMSE.
CONVERGED = 0.004
SHORTEST_CHAIN = 30  # Sweeps. Fewer cannot tell whether it has converged.
MCMC_WORK, MOST_SWEEPS = 40_000_000, (50, 100)  # The budget of a chain that is slow to converge.
# Interactions start with so many times a fair share of the variance, since a chain sheds them
# sooner than it finds them.
FIRST_PAIRS = 2
STRIDE = 1.8  # Over-relaxation, with which the chain crosses the posterior sooner.
SETTLING_SWEEPS = 2  # The priors stay as guessed for so long, until the weights mean something.
NOISE_PRIOR_ROWS = 30  # A user's noise is smoothed with so many average rows, as few say little.
LONGEST_ODDS = 30  # The common class is weighted down to these odds, losing 3% of the information.
PRIOR_MANY_VALUES = 300  # A field with more is of ids, whose prior mean may follow their counts.
PRIOR_FEW_VALUES = 5  # One with more, up to that, may be of bins, whose neighbours are alike.
PRIOR_LINK_PRECISION = 0.5  # Of the correlation between neighbours: loose, so that it may be high.
# Relative to the guessed variance. Both let the weights of a field that does not matter go to zero.
PRIOR_LEAST_VARIANCE, PRIOR_MEAN_PRECISION = 0.1, 30.0
# Fields share their priors' strength if there are many, with few rows for each feature.
PRIOR_FEW_FIELDS = 12  # Sharing among so few gains little, and slows the chain's start.
PRIOR_AMPLE_ROWS = 30  # With fewer for each feature, what one field says of its prior is noise.
POOLING = 0.2  # When they share, each other field counts as so many of a field's own weights.

# --- Positives only


class Schedule(NamedTuple):
    """SGD's learning rate and epochs. Weights are averaged, which allows long steps."""

    rate: float
    epochs: int
    trial_epochs: int  # Fewer, since several trials may be made.


NEGATIVES = 4  # Sampled for each positive. More cost time and change little.
EVEN_DRAWS = 0.1  # Uniform draws for each that follows popularity, so that rare items are learnt.
SHARED_NEGATIVES = Schedule(0.2, 14, 6)  # A batch shares its negatives, and so learns sooner
WHOLE_ROWS = Schedule(0.3, 30, 12)  # than where each negative is a row of its own.
POSITIVES_WORK, FEWEST_POSITIVES_EPOCHS = 60_000_000, 3  # In rows. A large log needs fewer epochs.
POSITIVES_INIT_STDEV = 0.1  # Larger than for labels, since the interactions are the whole model.
PLAIN_SGD_SHARE = 0.25  # Of AdaGrad's rate, for plain SGD, whose steps never shrink.
FIRST_ACCUMULATOR = -0.9  # AdaGrad's. It triples a vector's first steps, as most items get few.
# The L2 penalty where its search starts, and where there is no search: amid the best ones found.
FIRST_PENALTY, BLIND_PENALTY = 0.02, 0.025
PENALTY_DOUBLINGS = range(-3, 3)  # The search's range, which bounds its trials.
DOUBTFUL_REQUESTS = 300  # A search on so many held-out requests is noisy, and is followed halfway.
LONGER_FIT_POWER = 0.25  # The best penalty grows as this power of the epochs.
TRIAL_REQUESTS = 2000  # Held-out requests: enough to order penalties. Each ranks the catalogue.
KEPT_REPEATS = 0.1  # With so many rows repeating an earlier visit's item, lists keep seen items.

# --- Positives only: new items, whose latent vectors are regressed on their columns

FEWEST_DESCRIBED = 20  # Items that sell. Fewer say nothing of what their columns mean.
MOST_DESCRIBED = 20_000  # The best sellers, whose vectors are the surest. This bounds the work,
NEW_ITEM_STEPS = 25  # as do these steps of conjugate gradients.
NEW_ITEM_RIDGE = 0.5  # The L2 penalty, under one usual item's weight, so that rare words tell.
NEW_ITEM_POPULARITY = 0.6  # The weight of its guessed popularity, which columns predict poorly.
TITLE_ITEMS = 4000  # The best sellers, on which titles are judged.
TITLE_ERRORS = 4  # Standard errors by which items that share a word must be alike, to use titles.

# --- Positives in time: taste, the part of the model that has the ids

TASTE = Schedule(0.1, 8, 3)  # Shorter than without time, since popularity is not its to learn.
TASTE_FACTOR_L2 = 0.02  # Where the search without time starts. Taste's share is tuned instead.
PERIOD = 0.2  # Of the rows: how far in time negatives lie from their positive, so both are on sale.
TASTE_SHARES = 0.07, 0.15, 0.3, 0.6, 1.0, 2.0  # Its weights in the score that a trial compares.
TASTE_ERRORS = 2  # Standard errors by which one of those must beat the first guess.
# That guess is the largest, over 1 + this × the share of repeats. Where users buy again, demand
# knows their items already.
TASTE_PER_REPEAT = 14
LATEST_PER_REPEAT = 6  # The same for the value of a user's latest items, for the same reason.

# --- Positives in time: demand, the part that has the history's statistics

DEMAND_RANK, MOST_DEMAND_RANK_SHARE = 16, 0.25  # It has few features, so taste gets most of a rank.
DEMAND_PASSES = 4, 1  # In a fit, and in a trial, which needs only a rough one.
DEMAND_LISTS, DEMAND_COPIES = 12_000, 2  # Lists in a pass, and for each basket. More add little.
DEMAND_DRAWS = 6, 10, 5, 2  # A list's items: taken, the user's earlier ones, on sale, and any.
DEMAND_AGAIN = 1, 3  # A chunk of lists is learnt again so many chunks later, as drawing is slow.
DEMAND_RATE, DEMAND_LIST_WEIGHT = 0.2, 4.0  # Long steps, as the passes are few and averaged.
DEMAND_PRIOR, MOST_DEMAND_L2 = 1000, 0.06  # The penalty is the first over the rows: few overfit.
DEMAND_FRESH = 0.7  # The share of lists that see every earlier event, as most requests will.
ON_SALE = 0.02  # Of the rows. An item is taken to be on sale from this long before it sells,
ON_SALE_AFTER = 3  # until so many times as long after, since stock outlasts its sales.
VISIT_POWER = 0.25  # A visit's weight is this power of its rows, as metrics count each user once.
HIDDEN_USERS = 0.12  # The share of lists whose user is masked, to learn what a stranger takes.
USUAL_POSITIVE = -4.0  # The mean score z of a taken item, which leaves room above for the surest.
# An update refits demand once the rows have grown by this factor. A refit's random draws move
# every score, but never refitting loses up to 0.005 of NDCG in a quarter of a year.
DEMAND_GROWTH = 1.05

# --- Items that go with recent ones

VISIT_GAP = 1800  # Seconds without an event that end a visit, as is usual in web analytics.
MOST_LONE_ITEMS = 0.5  # With more of the rows alone in their visit, all of a user's are one basket.
LONGEST_BASKET, MOST_BASKETS = 64, 2000  # These bound the work for one recent item.
LIFT_PRIOR = 3.0  # Added to a pair's found and expected counts, so that rare pairs say little.
LIFT_WEIGHT = 1.3  # Of the logarithm of their ratio, when it is added to a score z.
LIKENESS_WEIGHTS = 6.0, 2.0  # Of two items' cosine: alone, and beside the lift, which says more.
RECENT_HALF_LIFE = 8  # An item counts half as much after so many more, as a visit's aim drifts.

# --- Observed rows

# A row's time is doubted if it leaps past the others by more than OLDEST_AGE of the span, the
# oldest history that training shows, or by this many seconds once it is in the clock's future.
LEAST_LEAP = 3600
CONFIRMING_ROWS = 100  # So many after a leap, which is more than a page, show a real pause.
CLOCK_SLACK = 86_400  # Seconds. Local times with no zone are up to 14 hours ahead of UTC.

# --- Updates

UPDATE_RATE = 0.3  # At this learning rate, AdaGrad's steps shrink about as a Bayesian update's do.
LEAST_PRECISION = 1.5  # Of a weight's prior, so that a new id's first step does not overshoot.
PAIR_DAMPING = 3  # Latent vectors' steps are shortened: both of a pair would mend the whole error.
FEW_ROWS = 200  # A model of fewer is fitted afresh: its vectors are noise that one pass leaves.
# New rows are refused if their mean label is far from the predictions', and by more than chance.
FARTHEST_ODDS = 2  # Rates drift from day to day, but their odds seldom double.
FARTHEST_BIAS = 0.5  # For values: the share of the squared error that a shift of the mean may be.
STANDARD_ERRORS = 4  # Updates are many, so chance must very seldom refuse one.

# --- Spark. Workers take steps apart for a *round*, and their steps are then merged.

MIN_TASK_ROWS = 25_000  # With fewer in a round, a task would spend longer starting than learning.
COUPLING = 4  # A weight nears its best so much sooner than alone, as a row's features all push.
BOOST_PER_WORKER = 0.6  # Times that a row counts. Under a half, merged steps swing; more add noise.
STEADY_WORKERS = 32  # More need steps longer than a new weight's, or they swing too.
FEWEST_ROUNDS, MOST_ROUNDS = 8, 32  # In an FM's first pass, with two workers and with many.
FIELDS_THAT_DOUBLE_ROUNDS = 20  # The more fields an FFM has, the longer its vectors take to grow.
# One worker starts alone, while vectors grow fastest: for at most so many rows, and this share.
WARM_START_ROWS, WARM_START_SHARE = 250_000, 0.25
ROUND_GROWTH = 0.25  # A round has at most this share of the rows so far, so early ones are short.
HESSIAN_GROUPS = 1024  # Of features, for exact LR: their Hessian is small enough to send.
HESSIAN_STEPS = 1, 8, 32, 128  # The steps that compute it anew, which doubles their cost.

# --- Keras

# AdaGrad's rates, for rows of the usual length. A model with more weights in a row's score takes
# shorter steps.
KERAS_RATES = {"lr": 0.08, "fm": 0.06, "ffm": 0.05}
KERAS_FINE_TUNING_RATE = 0.01  # AdaGrad starts afresh, and its first steps are its longest.
# Every entry's step moves its row's score, so the rate falls as the root of the rows' length.
# Rows under the second length count as that long, so it at most doubles.
KERAS_USUAL_ROW, KERAS_SHORTEST_ROW = 16, 4

# --- Comparing two models

CONFIDENCE = 0.95  # Of the intervals, as is customary.
TOLERANCE = 0.001  # A relative loss to overlook. On many rows, even a smaller one would be certain.
FEWEST_UNITS = 10  # With fewer users or requests, the spread among them is itself a guess.
LARGEST_UNIT = 1 / 3  # Of the rows. So busy an id is a guest's or a robot's, and no one person's.

# --- Advice

# A column that explains this much of the label may leak it. Honest ones often explain most of a
# quantity, and seldom most of a class.
LEAKING = {"binary": 0.8, "multiclass": 0.9, "regression": 0.95}
