"""`report.html`: Python works out the statistics, and the scripts in `page/` draw them."""
