"""What is inferred from curves: delays of labels, estimates, and the scatter between periods."""
