"""Attribution maps and codeword patches of a trained model."""
