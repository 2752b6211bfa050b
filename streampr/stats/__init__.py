"""What is inferred from curves: delays of labels, estimates, and sequential tests."""
