"""Findings of one pattern in one workflow and environment, as one thing that people handle.

`patterns` says which findings are alike, `grouping` stores them with their incidents, and `settling` closes what is
over. People act through `actions` and `dismissal`. Every writer goes through `ledger`.
"""
