"""What is remembered of each event, and the ways to find it again.

The log, the sample and the review queue hold only digests of ids, so what expires is gone from all of them.
"""
