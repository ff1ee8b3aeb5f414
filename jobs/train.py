"""Train and validate the models: spark-submit jobs/train.py CONF --as-of DATE"""

from recsys.cli import job

if __name__ == "__main__":
    job("train")
