"""Every tuned constant, with its reason. Sizes that only suit caches or threads stay where used.

Work is counted in visits to an entry, never in seconds, so that no choice depends on the machine.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

# Reading columns and labels
FIRST_VALUES = 500  # Enough to rule a kind out before the whole sample is parsed.
STRAY_CELLS = 0.05  # With at most this share of other text, numbers or dates have faults.
# A third label is a slip if its shares of all rows, and of the second label's, are within a pair.
STRAY_LABELS = (0.001, 0.1), (0.01, 0.02)
RECURRING_CODE_ROWS = 5  # Fewer rows say too little about a value to repay a feature.
MERGED_CODE_SHARE = 0.2  # Of the rows. If bins merge fewer with other values, they lose little.
SHARED_WORDS = 0.5  # For each title. With fewer words that others have, a trial would be wasted.
VECTOR_COMPONENTS = 64  # Each is an entry of every row, so a fit's time follows their number.
SAMPLED_VECTORS = 4096  # Many times the components, whose axes they must show.
LARGEST_VECTOR_VALUE = 3.0  # A usual vector has length 1. A stray one must not wreck a fit.

# Columns that are stored for each user or item
NEARLY_CONSTANT = 0.9  # Beyond chance. A price or a name may change now and then.
PERSONAL = 0.5  # Where items are narrower than users, this much makes a column a user's own.
ENOUGH_EXCEPTIONS = 20  # Fewer cannot tell a constant column from chance.
USUAL_TEXT_ROWS = 3  # With fewer, a text is a note, and does not replace a title that has more.
UNIQUE_TITLES = 0.8  # A few items share a title.
MOST_CONTEXTS = 50  # A request's own column, such as a device, has few values.
MOST_PURCHASE_EXCEPTIONS = 0.05  # An amount differs from the price more often than a price changes.

# Held-out rows
MIN_VALIDATION_ROWS = 50  # Fewer stop a solver by chance.
MOST_ROWS_PER_CELL = 10  # A tallied log has a few rows for each combination of values.
FEWEST_CELLS = 100  # With fewer combinations, holding some out whole would hide their values.
COPIES = 0.6  # Labels' agreement within a cell. Honest repeats of an uncertain event have far less.
VALIDATION_ROWS = 100_000  # More change no choice, and cost time in every epoch.

# Requests
PLAINLY = 0.8  # Of the rows. Ratings that share a second are far fewer; a feed's lists are more.
FEWEST_REQUESTS = 20  # Fewer groups of rows could be chance, or a real category's values.
MOST_REQUEST_ROWS = 200  # With no user to tell by, values of more rows are a real category's.
LONGEST_VISIT = 86_400  # Seconds.
# Of the loss. The rest is the task's own, which keeps the scores calibrated.
LISTWISE_SHARE = {"binary": 0.99, "regression": 0.98}
LEVEL_RIDGE = 2.0, 200.0  # In a fit, and in an update, whose few rows must not move it far.
LEAST_SLOPE = 0.05  # Calibration may flatten scores that say nothing, but not turn them over.
LONGEST_LIST = 128  # Rows. All of a list's steps are taken on old scores.
NUMBER_KNOTS = 5  # More overfit a small log, and a large one can afford bins.

# History
PRIOR_ROWS = 5.0  # A mean label is smoothed by so many average rows.
SHORTEST_HALF_LIFE = 5  # In median gaps between a key's events: enough of them for a mean.
LONGEST_HALF_LIFE = 0.5  # Of the log's span. Longer ones would keep growing after training.
HALF_LIFE_RANGE = 64  # At least, so that the four differ.
FRESH = 0.3  # The share of training requests that see every earlier event.
YOUNGEST_AGE = 10  # Seconds. The other requests' ages are even in their logarithm, from this
OLDEST_AGE = 0.3  # to this share of the log's span, which leaves early requests no history at all.
OLDEST_MODEL = 0.3  # Of the span: how long a model may serve, and so meet items that it lacks.
SETTLING = 0.03  # Of the span. An item first seen after this is new, and not just new to the log.
PLAIN_SHARES = 0.0, 0.3, 0.5  # Of a blend. More costs new users more than it gains old ones.
MOST_PLAIN_SHARE = 0.75  # Where users come back, ids may be worth most of the score.
PAST_SHARE = 0.85  # For rows amid the training log, where ids have been learnt from both sides.
STRAY_TIMES = 0.001  # At either end of a log, this share of the times may be wrong.
HISTORY_VALUE = 0.5  # Of each number, beside an id's 1, so that the many do not drown the few.
HISTORY_KNOTS = 8

HISTORY_ROWS = 2000  # With fewer, the held-out rows cannot tell whether history helps.

# Rates of pairs of columns
MOST_RATE_ROWS = 5_000_000  # Every pair's sums are kept, and every row's while training.
PAIRS_IN_A_BATCH, MOST_PAIRS_TRIED = 8, 48  # Most tables have none to offer, and end at one batch.
PAIR_EVIDENCE = 50  # A χ² of at most 13 cells, which chance takes to about 35.
MOST_RATES = 10  # Weak pairs add up, to about so many.
RATES_MARGIN = 0.01  # Relative. Rates slow ranking down, so they must win by more.
RATE_PRIOR_ROWS = 1.0  # Most pairs have a row or two, which must tell.
RATE_KNOTS = 4  # More overfit.

# Baselines
RECENT = 0.1  # Popularity's half-life, as a share of the log's span.
MOST_POPULAR = 1_000_000  # Items. Rarer ones are at the constant anyway.
BEST_SELLERS, BUY_AGAIN = 0.03, 0.15  # Their half-lives, as shares of the span.
FALLBACK_ROWS = 1000  # On fewer held-out rows, a sound model often loses by chance.

# Stopping and selecting
PATIENCE = 2, 6  # The second is for a small log, whose loss is noisy and whose epochs are cheap.
NOISY_VALIDATION_ROWS = 5000
LEAST_GAIN = 1e-4  # Relative. Less is no reason to go on.
GAIN_DEVIATION = 0.2  # Over the root of the rows: about the standard error of a relative gain.
REQUEST_GAIN_DEVIATION = 0.5  # The same, over the root of the requests.
LARGER_MODEL_MARGIN = 1e-3  # Relative. A larger and slower model must win by more.
MOST_FFM_FIELDS = 100  # A row costs the square of this.
MOST_FFM_BYTES = 1 << 30  # Unasked, a model should not take more.


class Online(NamedTuple):
    """A model family's defaults for the sgd solver."""

    rank: int | None
    positives_rank: int | None  # Drawn negatives give many more examples, which support more.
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

# The sgd solver
PLAIN_SGD_RATE = 0.005  # Its steps never shrink.
INIT_STDEV = 0.01  # Pairs start near zero, and so add no noise.
MOST_EPOCHS = 100  # Early stopping comes first on all but noiseless data.
LINEAR_FORGETTING = 0.2  # One number is harder to overfit than a vector.
MOST_COPIED_ROWS, FEWEST_COPIES = 500_000, 2  # Tallied rows are cut up while that is cheap.
FEWEST_POSITIVES = 100  # With fewer, the rate itself is uncertain by over a tenth.
NEGLIGIBLE_SHIFT = 0.03  # Of the intercept: within the noise of the sample that measures it.

# The auto solver
AMPLE_SWEEP = 1_500_000  # Up to here, a chain runs long enough to need no rival.
LARGEST_SWEEP = 7_000_000  # Beyond, even the shortest chain takes many times as long as SGD.
SMALL_LOG = 7_000_000  # Entries. One more fit is cheap, and held-out rows are missed.
SHORT_ROW = 12  # Entries. With more, a short chain is slower than SGD to find the pairs.
SGD_WORK, SGD_PASSES = 200_000_000, (2, 40)  # Large logs are at their best after few epochs.
HISTORY_WORK, HISTORY_PASSES = 25_000_000, (2, 4)  # More add under 0.001 of AUC.
# Pairs say how far to trust history of each age, so their penalty is light: the first, over the
# rows, within the second.
HISTORY_PRIOR, HISTORY_FACTOR_L2 = 100, (0.0005, 0.003)
STRONG_L2_PER_ENTRY, LEAST_STRONG_L2 = 0.01, 0.15  # Enough to bring an FM close to LR.
STRONG_L2_EPOCHS = 5  # So penalised, long rows only gain from more.
SEARCH_WORK, SOLVES = 60_000_000, (2, 8)  # For LR's penalty: large logs hardly feel it.
L2_STEP = 2.5  # The loss is flat within this factor of the best penalty.
SEARCH_TOL = 1e-2  # Enough to order two penalties.

# The als solver
ALS_RANK, ALS_SWEEPS = 8, 50  # fastFM's rank. Early stopping ends most fits sooner.
ALS_CLASSES = {"l2": 1.5, "factor_l2": 10.0, "init_stdev": 0.02}  # Beside the summed loss.


def als_values(scale: float) -> dict[str, float]:
    """Latent vectors grow with the root of the labels' scale, and the loss with its square."""
    return {"l2": 4.0, "factor_l2": 14 * scale, "init_stdev": 0.1 * math.sqrt(scale)}


# The mcmc solver
MCMC_RANK = 16  # Twice this gains under 0.001, for twice the time.
MOST_CHAINS = 8  # More only average away what little noise is left.
ROUND = 5  # Sweeps. Over twice as many, the vectors turn too far to be averaged.
BURN_IN = 10  # Sweeps. Early samples still remember the start,
RECENCY = 0.5  # and the next ones a little, so a round counts as this power of its number.
CONVERGED = 0.004  # Of the squared error. Going on would gain under 0.001 of AUC or of RMSE.
SHORTEST_CHAIN = 30  # Sweeps. Fewer rounds cannot tell.
MCMC_WORK, MOST_SWEEPS = 40_000_000, (50, 100)  # For one that is slow to converge.
FEWEST_SWEEPS = 50  # One who asks for fewer epochs means passes of SGD.
FIRST_PAIRS = (
    2  # Times a fair share of the variance. A chain sheds pairs sooner than it finds them.
)
STRIDE = 1.8  # Over-relaxation: the chain crosses the posterior sooner.
SETTLING_SWEEPS = 2  # The priors stay as guessed until the weights mean something.
NOISE_PRIOR_ROWS = 30  # A user's noise is smoothed by so many average rows, as few say little.
LONGEST_ODDS = 30  # Weighting the common class down to this loses about 3% of the information.
PRIOR_MANY_VALUES = 300  # Such a field is of ids, whose counts say something; not of bins.
PRIOR_FEW_VALUES = 5  # Too few to tell whether neighbours are alike.
# Relative to the guessed variance. Both let a field that does not matter fall silent.
PRIOR_LEAST_VARIANCE, PRIOR_MEAN_PRECISION = 0.1, 30.0
PRIOR_LINK_PRECISION = 0.5  # Loose, so that bins may tie closely.
PRIOR_AMPLE_ROWS = 30  # For each feature. With fewer, what one field says of its prior is noise.
PRIOR_FEW_FIELDS = 12  # Pooling so few gains little, and slows the chain's start.
POOLING = 0.2  # Pooled, each other field counts as this many of a field's own weights.


class Schedule(NamedTuple):
    """SGD's learning rate and epochs on a log of positives."""

    rate: float
    epochs: int
    trial_epochs: int


# Positives only
NEGATIVES = 4  # For each positive. More cost time and change little.
EVEN_DRAWS = 0.1  # Of the draws, so that items which nobody has had are learnt too.
FIRST_ACCUMULATOR = -0.9  # This triples a vector's first steps, as most items get few.
AVERAGING_RECENCY = 3  # Epoch t counts about as t³ (Shamir and Zhang, 2013).
# The rate, epochs and a trial's epochs. Averaging allows large steps, and sharing learns sooner.
SHARED_NEGATIVES, WHOLE_ROWS = Schedule(0.2, 14, 6), Schedule(0.3, 30, 12)
POSITIVES_INIT_STDEV = 0.1
PLAIN_SGD_SHARE = 0.25  # Of AdaGrad's rate, for steps that never shrink.
FEWEST_POSITIVES_EPOCHS, POSITIVES_WORK = 3, 60_000_000  # A large log needs fewer epochs.
FIRST_PENALTY, BLIND_PENALTY = 0.02, 0.025  # The middle of the best ones, for a trial and a fit.
PENALTY_DOUBLINGS = range(-3, 3)  # This bounds the trials.
DOUBTFUL_REQUESTS = 300  # A trial of this many is believed by half.
LONGER_FIT_POWER = 0.25  # The best penalty grows as this power of the epochs.
TRIAL_REQUESTS = 2000  # Enough to order penalties; each ranks the whole catalogue.
KEPT_REPEATS = 0.1  # Where so many rows repeat an earlier visit's item, lists keep seen items.

# Positives in time: taste
TASTE = Schedule(0.1, 8, 3)  # The rate, epochs and a trial's epochs.
TASTE_FACTOR_L2 = 0.02
PERIOD = 0.2  # Of the log's rows: how far in time a positive is from its negatives.
TASTE_SHARES = 0.07, 0.15, 0.3, 0.6, 1.0, 2.0  # Taste knows a user's own items, as demand does.
TASTE_PER_REPEAT = 14  # The first guess is the largest, over 1 + this × the share of repeats.
LATEST_PER_REPEAT = 6  # The same for latest items, which in a shop mostly say what demand does.

# New items
FEWEST_DESCRIBED = 20  # Items that sell. Fewer say nothing of what columns mean.
NEW_ITEM_RIDGE = 0.5
NEW_ITEM_POPULARITY = 0.6  # Columns guess at it poorly, so it counts for less than taste.
TITLE_ERRORS = 4  # Standard errors by which items that share words must be alike.

# Positives in time: demand
DEMAND_RANK = 16  # Or a quarter of a smaller rank.
DEMAND_PASSES = 4, 1  # In a fit, and in a trial.
DEMAND_LISTS, DEMAND_COPIES = 12_000, 2  # In a pass, and for each basket. More add little.
DEMAND_GROWTH = 1.05
DEMAND_RATE, DEMAND_LIST_WEIGHT = 0.2, 4.0
DEMAND_PRIOR, MOST_DEMAND_L2 = 1000, 0.06  # The penalty is the first over the rows: few overfit.
DEMAND_DRAWS = 6, 10, 5, 2  # A list's items: taken, the user's own, on offer, and any so far.
DEMAND_FRESH = 0.7  # Lists are mostly asked for with the whole log known.
ON_OFFER = 0.02  # Of the log's rows. An item is on offer from this long before it first sells.
VISIT_POWER = 0.25  # A visit counts as this power of its rows: lists are judged user by user.
DEMAND_AGAIN = 1, 3  # A chunk is learnt again so many chunks later.
HIDDEN_USERS = 0.12  # Of the lists.
USUAL_POSITIVE = -4.0  # Its score z, which leaves room above for the surest items.

# Items that go with recent ones
VISIT_GAP = 1800  # Seconds without an event, after which a visit is over.
MOST_LONE_ITEMS = 0.5  # Of the rows. With more visits of one item, a user's items are a basket.
LONGEST_BASKET, MOST_BASKETS = 64, 2000  # These bound the work for one recent item.
LIFT_PRIOR = 3.0  # Added to the found and the expected count, so that rare pairs say little.
LIFT_WEIGHT = 1.3  # Of its logarithm, beside a score z.
LIKENESS_WEIGHTS = 6.0, 2.0  # Of a cosine: alone, and beside the lift.
RECENT_HALF_LIFE = 8  # Items.

# Observed rows
# A row is doubted if it follows the others by more than a share of the log's span, which is the
# oldest history that training shows, or by this many seconds once it is in the clock's future.
LEAST_LEAP = 3600
CONFIRMING_ROWS = 100  # More than a page. So many after a leap show that it was a real pause.
CLOCK_SLACK = 86_400  # Local times with no zone are up to 14 hours ahead of UTC.

# Updates
UPDATE_RATE = 0.3  # At this rate, AdaGrad's steps shrink about as the precision grows.
LEAST_PRECISION = 1.5  # A new id's first step must not overshoot.
PAIR_DAMPING = 3  # Both vectors of a pair step at once, and each would make up the whole error.
FEW_ROWS = 200  # Latent vectors from fewer are noise, which one pass cannot undo.
FARTHEST_ODDS, STANDARD_ERRORS = 2, 4  # Rates drift from day to day, but seldom double.

# Comparing two models
CONFIDENCE = 0.95
TOLERANCE = 0.001  # Of the old model's metric. On many rows, even a smaller loss would be certain.
FEWEST_UNITS = 10  # With fewer users or requests, the spread among them is itself a guess.
LARGEST_UNIT = 1 / 3  # Of the rows. So busy an id is a guest's or a robot's, and no one person's.

# Advice. Honest columns often account for most of a quantity, and seldom for most of a class.
LEAKING = {"binary": 0.8, "multiclass": 0.9, "regression": 0.95}
