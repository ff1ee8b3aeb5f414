"""Make the lists on the executors: spark-submit jobs/score.py CONF --as-of DATE"""

from recsys.cli import job

if __name__ == "__main__":
    job("score")
