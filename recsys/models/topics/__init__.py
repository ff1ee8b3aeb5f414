"""Topic models for posts and item texts."""
