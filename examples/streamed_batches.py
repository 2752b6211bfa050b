"""Logistic regression's margins on the breast cancer data, streamed, beside scikit-learn's curve.

python examples/streamed_batches.py      # writes streamed_batches.png
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, precision_recall_curve
from sklearn.model_selection import train_test_split

import streampr

x_train, x_test, y_train, y_test = train_test_split(
    *load_breast_cancer(return_X_y=True), test_size=0.2, random_state=66
)
model = LogisticRegression(solver="newton-cholesky").fit(x_train, y_train)
margins = model.decision_function(x_test)

pr = streampr.ExactPR()
for start in range(0, len(y_test), 20):
    batch = slice(start, start + 20)
    pr.update(y_test[batch], margins[batch])
    print(f"After {pr.rows:3} rows: AP {pr.curve().average_precision:.6f}")
print(f"scikit-learn:   AP {average_precision_score(y_test, margins):.6f}")

precision, recall, _ = precision_recall_curve(y_test, margins)
ax = pr.curve().plot(label="streampr")
ax.step(recall, precision, "k:", where="post", label="scikit-learn")
ax.legend()
plt.savefig("streamed_batches.png")
