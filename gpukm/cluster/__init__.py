"""Methods other than k-means, and the scores that judge a clustering."""
