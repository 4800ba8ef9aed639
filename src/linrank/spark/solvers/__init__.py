"""From encoded rows on a cluster to weights, in rounds that are each a Spark job."""
