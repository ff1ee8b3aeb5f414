"""Apply the current items, stock, rules and lists: spark-submit jobs/refresh.py CONF"""

from recsys.cli import job

if __name__ == "__main__":
    job("refresh")
