"""Methods, rollouts, the training phases, evaluation and the files of a run."""
