"""scikit-learn estimators over the same kernels as the analyses."""
