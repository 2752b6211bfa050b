"""Reports: single HTML pages that need no network. Their scripts draw the data put in them."""
