"""Write breast_cancer.csv: out-of-fold predictions of two models, where 1 means malignant.

The data is the Breast Cancer Wisconsin (Diagnostic) set by W. Wolberg, O. Mangasarian, N. Street
and W. Street, from the UCI Machine Learning Repository (CC BY 4.0), as scikit-learn ships it.

    python examples/make_example_log.py [OUTPUT]
"""

import sys
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

features, target = load_breast_cancer(return_X_y=True)
malignant = 1 - target
folds = StratifiedKFold(5, shuffle=True, random_state=0)
regression, tree = (
    cross_val_predict(model, features, malignant, cv=folds, method="predict_proba")[:, 1]
    for model in (
        make_pipeline(StandardScaler(), LogisticRegression()),
        DecisionTreeClassifier(min_samples_leaf=10, random_state=0),
    )
)
textures = ["coarse" if value > 19 else "fine" for value in features[:, 1]]

rows = zip(textures, malignant, regression, tree, strict=True)
lines = [f"{n},{texture},{y},{a:.6g},{b:.6g}\n" for n, (texture, y, a, b) in enumerate(rows)]
output = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("breast_cancer.csv")
output.write_text("".join(["id,texture,label,score,tree_score\n", *lines]))
