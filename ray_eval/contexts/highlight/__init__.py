"""COFT's highlighter (Lv et al., arXiv 2410.15116): a recaller, a scorer and a selector.

Nothing here is given a sample, so nothing can see a gold.
"""
