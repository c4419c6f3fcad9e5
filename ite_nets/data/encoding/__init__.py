"""From the caller's columns and labels to a study, and the checks on the way."""
