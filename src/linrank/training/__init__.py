"""From a log to a model. ``pipeline`` is the way in, for local and Spark data alike."""
