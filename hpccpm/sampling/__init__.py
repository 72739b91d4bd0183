"""Who is analysed, how they are split into folds, and who may be exchanged with whom."""
