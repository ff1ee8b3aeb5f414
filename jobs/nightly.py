"""The whole job: spark-submit jobs/nightly.py CONF --as-of DATE"""

from recsys.cli import job

if __name__ == "__main__":
    job()
