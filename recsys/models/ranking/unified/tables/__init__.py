"""Components that serve both a generator and a feature group. All hold rows per item or word."""
