"""Training with history: replaying a log, blending, and observing later rows."""
