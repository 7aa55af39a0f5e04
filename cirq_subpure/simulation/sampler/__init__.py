"""`SweepSimulator`: a whole sweep sampled as a batch, with or without noise."""
