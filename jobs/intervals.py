"""Bucket activity into intervals: spark-submit jobs/intervals.py CONF --as-of DATE"""

from recsys.cli import job

if __name__ == "__main__":
    job("intervals")
