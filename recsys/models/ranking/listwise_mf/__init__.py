"""Matrix factorisation under the paper's listwise loss."""
