"""Procedural appliance traces at one-minute resolution, for training and for the simulator.

The parameter ranges are deliberately wider than any one market's, because the model has to
recognise devices of which no recording exists.
"""
