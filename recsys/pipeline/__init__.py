"""The stages in order, and the workspace that they write to."""
