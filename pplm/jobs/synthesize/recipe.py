"""The tuning constants of `synthesize`. Bonuses and penalties are in logits."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """The defaults are the product's. The worth benchmark changes one at a time to see what each adds."""

    # Each request names this many of its label's keywords. Three rarely fit one text of a narrow label.
    keywords: int = 2
    # A keyword is dealt in proportion to its weight to this power: near 0 favours rare words, which fit less often.
    keyword_power: float = 0.4
    keyword_bonus: float = 2.0
    # For a word that one label's lists hold far more often than any rival's, and against it under those rivals.
    contrast: float = 1.5
    # For a word that a label's meaning shares with some others, such as "card". A text that lacks it is about nothing.
    shared_word_bonus: float = 1.0

    # Against the words that a label's rows already use, so that a late row still adds something.
    novelty: float = 0.6
    # Toward the same share of every label for words and subjects that tell for none. A student learns any imbalance.
    word_balance: float = 1.25
    subject_balance: float = 0.4

    # The keywords supply the variety, so the model can keep to what it finds likely. Openings need more freedom,
    # but with much more they change speaker.
    temperature: float = 0.7
    opening_temperature: float = 1.0
    # No bias can choose a token that is less likely than this share of the likeliest, which keeps the text fluent.
    min_p: float = 0.05
    opening_min_p: float = 0.03

    # Texts drawn for each row. Of those, the one that best mends its label's mean is kept.
    candidates: int = 2
    # The weight of a low perplexity in that choice, against 1 for the label.
    fluency: float = 0.7


OPENING_TOKENS = 2
SHORTLIST = 64  # the likeliest tokens, which are all that a bias can move
REPEAT_PENALTY = 2.0  # on a word that the text has already
INCLUDE_BONUS = 5.0  # on a word of `constraints.include`, without which the text is lost
# After a keyword the bonus on the others is turned round, and it climbs back, so that they do not come as a list.
AFTER_KEYWORD = -1.5
RECOVERY = 0.8
ENDING_BONUS = 0.3  # more for each token past the usual length, so that few texts are cut off

# In tokens, where neither examples nor constraints give a length.
LEAST_TOKENS, USUAL_TOKENS, MOST_TOKENS = 4, 22, 56
TOKENS_A_WORD = 1.3
EXAMPLE_TOKENS = 160  # of an example, that a prompt shows

# Planning keywords: the model writes short lists for each label, and every word that it weighed counts. A long list
# drifts away from its label.
LISTS, LEAST_LISTS, LIST_WORDS = 48, 6, 4  # in all; for each label; in each list
SHARE_POWER = 4  # a word that two labels share equally keeps a sixteenth of its weight
WEIGHED_WORDS = 600  # of each label, whose probabilities are kept
RARE = 2e-5  # the probability of any other word
FULL_CONTRAST = 3.0  # the log-ratio to the nearest rival at which a word gets all of `contrast`
LEAST_KEYWORDS, MOST_KEYWORDS, ALL_KEYWORDS = 32, 300, 800  # for each label; in all, since each costs a pass
COMMON_TOKENS = 3000  # tokenizers number roughly by frequency, and tokens below this count for less
FUNCTION_TOKENS = 1000  # those below this are mostly function words, which any sentence must be free to use

# What a label's direction takes from its meaning and its examples, against 1 from its keywords.
MEANING_WEIGHT, EXAMPLES_WEIGHT = 0.3, 0.7
EXAMPLE_WORD_WEIGHT = 3.0  # of a telling word of an example, against the median keyword's
EXAMPLE_WORD_COSINE = 0.08  # with its label's direction, below which such a word is there by chance
WRONG_LABEL_MARGIN = 0.01  # by which a text's cosine with a rival must exceed that with its own label
COUNTED_ROWS = 40  # word counts are scaled to so many rows, or their penalties would grow without end

LEAST_CHUNKS = 5  # unless that makes small batches, since a chunk is steered by those before it
SMALL_BATCH = 64
BATCHES_A_CHUNK = 2  # at most. Texts of the second take the places of those that end early.
LEAST_SHARE = 4  # texts of a label in a batch, since each label's request costs a prefill
# A label is given up after so many texts in a row that are all dropped, or this many for each row of its quota.
PATIENCE, MOST_DRAWS = 48, 12
