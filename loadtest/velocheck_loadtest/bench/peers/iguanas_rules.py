"""Has iguanas find up to 8 rules of up to three conditions, and prints them in velocheck's language, as a JSON list."""

import json
import re
import sys

import numpy as np
import polars as pl
from iguanas.ruleset_classifier import RulesetClassifier
from xgboost import XGBClassifier

if __name__ == "__main__":
    sample = np.load(sys.argv[1])
    columns = pl.DataFrame(dict(zip(sample["names"].tolist(), sample["columns"], strict=True)), nan_to_null=True)
    classifier = RulesetClassifier(
        estimator=XGBClassifier(max_depth=3, n_estimators=50, colsample_bytree=0.7, random_state=0),
        scale_pos_weights=np.array([1.0, 3.0, 10.0, 30.0]),
        ranking_metric="f1",
        max_rules=8,
        min_improvement=0.002,
    )
    classifier.fit(columns, pl.Series(sample["is_fraud"]))
    rules = classifier._best_ruleset_.split(" | ")
    print(json.dumps([re.sub(r'X\["|"\]|[()]', "", rule).replace(" & ", " and ") for rule in rules]))
