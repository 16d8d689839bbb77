"""Classical machine learning: tree ensembles, look-ups and the probabilities of an SVM."""
