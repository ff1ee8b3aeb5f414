"""Find Jaccard neighbourhoods: spark-submit jobs/neighbourhoods.py CONF --as-of DATE"""

from recsys.cli import job

if __name__ == "__main__":
    job("neighbourhoods")
