"""Dictionary learners as scikit-learn transformers."""
