"""Gate, register and publish the run: spark-submit jobs/publish.py CONF --as-of DATE"""

from recsys.cli import job

if __name__ == "__main__":
    job("publish")
