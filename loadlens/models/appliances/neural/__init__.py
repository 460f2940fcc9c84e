"""The default method, `sc+net`: sparse coding of days, corrected by a small neural network."""
