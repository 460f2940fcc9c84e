"""The homes on which the ownership probabilities are fitted and tested."""
