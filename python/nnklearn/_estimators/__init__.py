"""scikit-learn estimators. Each is a short piece of Python over neighbours or polytopes."""
