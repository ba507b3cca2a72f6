"""The history of findings: when each appeared and cleared, and where that is kept."""
