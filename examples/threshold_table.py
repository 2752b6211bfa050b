"""A decision tree on scikit-learn's breast cancer data: its curve, and a table of thresholds.

python examples/threshold_table.py      # writes threshold_table.png
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

import streampr

x_train, x_test, y_train, y_test = train_test_split(
    *load_breast_cancer(return_X_y=True), test_size=0.2, random_state=66
)
tree = DecisionTreeClassifier(min_samples_leaf=10, random_state=0).fit(x_train, y_train)

pr = streampr.ExactPR()
pr.update(y_test, tree.predict_proba(x_test)[:, 1])
curve = pr.curve()

points = [curve.at(tenths / 10, inclusive=False) for tenths in range(10)]
print("score >   TP  FP  FN  TN  precision  recall")
for point in points:
    counts = "".join(f"{count:4.0f}" for count in (point.tp, point.fp, point.fn, point.tn))
    print(f"{point.threshold:7.1f} {counts}  {point.precision:9.4f}  {point.recall:6.4f}")
print(f"Average precision: {curve.average_precision:.4f}")

ax = curve.plot(label="decision tree")
ax.plot([p.recall for p in points], [p.precision for p in points], "o", label="0, 0.1 ... 0.9")
ax.legend()
plt.savefig("threshold_table.png")
