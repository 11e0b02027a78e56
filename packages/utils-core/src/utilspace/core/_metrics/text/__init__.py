"""Metrics of text: a row of integers per sentence, summed, then a formula."""
