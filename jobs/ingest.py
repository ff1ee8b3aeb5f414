"""Read and check the inputs: spark-submit jobs/ingest.py CONF --as-of DATE"""

from recsys.cli import job

if __name__ == "__main__":
    job("ingest")
