"""Fit topics and count them per day: spark-submit jobs/topics.py CONF --as-of DATE"""

from recsys.cli import job

if __name__ == "__main__":
    job("topics")
