"""From a user's state or raw posts to a list, without Spark.

Executors and the served model both call this, so they cannot disagree.
"""
