"""The glossary of a report, written for a reader who knows no statistics.

`report/page.py` lists the terms on the page, and `report/terms.js` shows a term's definition
wherever the page uses the term.
"""

from typing import NamedTuple


class Term(NamedTuple):
    """One entry of the glossary."""

    name: str
    definition: str
    other_spellings: tuple[str, ...] = ()
    """The plurals, abbreviations and other words on a page that also get this definition."""


TERMS = (
    Term(
        "Average precision",
        "AP sums up the whole curve in one number: the precision, averaged over all levels of "
        "recall. A perfect model has 1, and guessing gives the prevalence.",
        other_spellings=("AP",),
    ),
    Term(
        "Chance level",
        "The precision of flagging rows at random. It equals the prevalence.",
    ),
    Term(
        "Clearly lower in",
        "A period whose AP was lower than that of the whole time, by more than chance explains.",
    ),
    Term(
        "Confusion matrix",
        "A table that counts the rows by what they truly are, and by what the model made of them.",
    ),
    Term(
        "F1",
        "One number for the balance of precision and recall, from 0 to 1. It is high only if "
        "precision and recall are both high.",
        other_spellings=("best balance",),
    ),
    Term(
        "False alarm",
        "A negative that is flagged. It is also called a false positive, or FP.",
        other_spellings=("false alarms", "FP"),
    ),
    Term(
        "Flag",
        "To pick a row out as a likely positive, because its score reaches the threshold. A flag "
        "is right if the row truly is a positive.",
        other_spellings=("flags", "flagged"),
    ),
    Term("Flag rate", "The share of all rows that are flagged."),
    Term(
        "Immature",
        "Too recent for all the labels to have come. Such rows are left out of what is measured.",
    ),
    Term(
        "Interval",
        "The range in which the true figure probably lies, as these rows are only a sample. A 95% "
        "interval holds the true figure 95 times in 100. The wider it is, the less is known.",
        other_spellings=("intervals",),
    ),
    Term(
        "Label", "The true answer for a row: whether it is a positive.", other_spellings=("labels",)
    ),
    Term(
        "Macro AP", "The plain mean of the classes' AP, in which a rare class counts as any other."
    ),
    Term("Maturity", "How long labels take to come. Younger rows are immature."),
    Term("Mean AP", "The plain mean of the AP of several groups, periods or queries."),
    Term("Micro AP", "The AP of the rows of all classes, pooled into one curve."),
    Term(
        "Miss",
        "A positive that is not flagged. It is also called a false negative, or FN.",
        other_spellings=("misses", "missed", "FN"),
    ),
    Term(
        "Negative",
        "A row that is not what the model looks for, such as an honest payment. A negative that is "
        "not flagged is a true negative, or TN.",
        other_spellings=("negatives", "TN"),
    ),
    Term(
        "Positive",
        "A row that truly is what the model looks for, such as a fraud. A positive that is flagged "
        "has been caught, and is a true positive, or TP.",
        other_spellings=("positives", "TP"),
    ),
    Term(
        "Precision",
        "The share of the flags that are right. At 0.9, 90 of every 100 flags are on positives.",
    ),
    Term("Prevalence", "The share of all rows that are positives."),
    Term(
        "Recall",
        "The share of the positives that are flagged. At 0.9, the model catches 90 of every 100.",
    ),
    Term(
        "ROC AUC",
        "The chance that the model ranks a random positive before a random negative. A perfect "
        "model has 1, and guessing gives 0.5. It can look good even if most flags are wrong.",
    ),
    Term(
        "Score",
        "The number that the model gives each row, to say how likely it is to be a positive.",
        other_spellings=("scores",),
    ),
    Term(
        "Threshold",
        "The score from which a row is flagged. A stricter threshold raises fewer false alarms, "
        "and misses more positives.",
        other_spellings=("thresholds",),
    ),
    Term(
        "Weighted AP", "The mean of the classes' AP, in which each class counts by its positives."
    ),
)
