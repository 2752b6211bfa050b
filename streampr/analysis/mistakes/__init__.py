"""`mistakes`: the rows that a model gets wrong, and what they have in common.

docs/reference/mistakes.md explains the method, and `question.py` runs its steps. With two classes:

1. `survey.py` reads all columns once. It counts the mistakes, lists the worst, and samples rows.
2. `features.py` turns the sample's columns into *slices*: the rows with one value, one range of
   numbers or one run of days. `giveaways.py` rules out the columns that only repeat the score.
3. `search.py` picks the slices in which a kind of mistake is clearly more common: the *patterns*.
4. `counting.py` counts those slices in the whole log. `patterns.py` runs the steps from 2 to 4.

With several classes, `confusions.py` does all the work. The *codes* and *levels* of a column are
defined in `diagnosis/features.py`.
"""
