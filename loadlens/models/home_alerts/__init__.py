"""Detection of faults in a home, from the readings of its mains and submeters."""
